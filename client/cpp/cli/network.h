// What the command takes from the tensors that a network or a pipeline declares.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cli/commands.h"

namespace tensormill::cli {

// The request of `invocation` is one Model step. Lists the network's inputs in it, with the dtypes
// that numbers are to take, and its outputs. What the server will refuse is left for it to explain.
absl::StatusOr<Invocation> NameNetworkTensors(const client::ServerInfo& info,
                                              Invocation invocation);

struct DeclaredInput {
  std::string name;
  TensorType type;  // a size of -1 is free
  std::string description;
  bool any_shape = false;

  bool Takes(const TensorType& given) const;
};

// The input of a pipeline or a network that the request's input of this name and position feeds
// directly, if there is one.
std::optional<DeclaredInput> FindDeclaredInput(const client::ServerInfo& info,
                                               const v1::RunRequest& request,
                                               const std::string& name, int position);

}  // namespace tensormill::cli
