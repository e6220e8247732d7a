// Turns the command's input arguments into a request's inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cli/commands.h"
#include "client/cpp/cli/files.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {

// NAME, if `text` is "resident:NAME".
std::optional<std::string> ResidentName(const std::string& text);

// Puts an argument's name before its failure.
template <typename T>
absl::StatusOr<T> Named(const std::string& path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return At(result.status(), path == "-" ? "standard input" : Printable(path));
}

// Gives the invocation's inputs to `request`, which was made from `message`. The request points
// into the arrays that are returned.
absl::StatusOr<std::vector<client::Array>> BindInputs(const client::Client& client,
                                                      const Invocation& invocation,
                                                      const v1::RunRequest& message,
                                                      client::Request& request);

}  // namespace tensormill::cli
