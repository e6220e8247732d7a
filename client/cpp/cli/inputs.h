// Turns the command's input arguments into a request's inputs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cli/commands.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/cli/pictures.h"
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

// The file that an input would be read from, if it is not a resident tensor or a constant.
std::optional<std::string> InputPath(const std::string& text);

// A request, with the memory that its inputs point into.
struct BoundRequest {
  client::Request request;
  std::vector<client::Array> arrays;
  std::map<size_t, Picture> pictures;  // by their position among the invocation's inputs
};

// Makes a request of `message` and the invocation's inputs.
absl::StatusOr<BoundRequest> BindInputs(const client::Client& client, const Invocation& invocation,
                                        v1::RunRequest message);

}  // namespace tensormill::cli
