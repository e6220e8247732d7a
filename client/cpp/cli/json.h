// What the command prints with --json: one object on one line. docs/cli.md lists the keys.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/cli/bench.h"
#include "client/cpp/cli/targets.h"
#include "client/cpp/client.h"

namespace tensormill::cli {

// `targets` has one for each output. Those that were not saved are given with all their values.
std::string ToJson(const client::Response& response, const std::vector<Target>& targets);
std::string ToJson(const std::vector<TensorType>& plan);
std::string ToJson(const client::ServerInfo& info);
std::string ToJson(const client::ReloadReport& report);
std::string ToJson(const std::vector<client::ResidentInfo>& residents);
std::string ToJson(const BenchReport& report);
std::string ServingJson(const std::string& address);
std::string DeletedJson(const std::string& name);

}  // namespace tensormill::cli
