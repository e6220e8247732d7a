// What the command prints.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/cli/bench.h"
#include "client/cpp/client.h"

namespace tensormill::cli {

// A larger array is shown by the two ends of each axis.
inline constexpr int64_t kMaxPrintedElements = 1000;

// A number has the fewest digits that read back as the same one.
std::string FormatElement(DType dtype, const void* elements, int64_t index);
// Nested lists, a row to a line.
std::string Format(const client::Array& array);
std::string Format(const client::ServerInfo& info);
std::string Format(const client::ReloadReport& report);
std::string Format(const std::vector<client::ResidentInfo>& residents);
std::string Format(const std::vector<TensorType>& plan);
std::string Format(const BenchReport& report);
const char* RouteName(client::Route route);
// Where and how a request ran.
std::string FormatExecution(const client::Response& response);

}  // namespace tensormill::cli
