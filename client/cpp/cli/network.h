// The `model` command, whose inputs and outputs have the names that its network gives them.
#pragma once

#include "absl/status/statusor.h"
#include "client/cpp/cli/commands.h"

namespace tensormill::cli {

// The request of `invocation` is one Model step. Lists the network's inputs in it, with the dtypes
// that numbers are to take, and its outputs. What the server will refuse is left for it to explain.
absl::StatusOr<Invocation> NameNetworkTensors(const client::ServerInfo& info,
                                              Invocation invocation);

}  // namespace tensormill::cli
