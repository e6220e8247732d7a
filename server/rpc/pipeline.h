// A named pipeline: steps from a file, to which each call binds its own tensors.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/request.h"

namespace tensormill::rpc {

struct Pipeline {
  std::string name;
  // Each has a name and an `expected` type. An input's source, if it has one, is its default.
  std::vector<Input> inputs;
  std::vector<Input> constants;
  std::vector<Step> steps;
  std::vector<Output> outputs;

  // Makes `request`, which has a caller's inputs and outputs, into a call of this pipeline. The
  // outputs that the caller asked for stay first; resident tensors to be written may follow.
  absl::Status Bind(Request& request) const;
};

using Pipelines = std::map<std::string, Pipeline, std::less<>>;

// Loads each .txtpb, .textproto and .pbtxt file. An error names the file, the line and the cause.
// `is_taken` tells the names that a pipeline cannot have.
absl::StatusOr<Pipelines> LoadPipelines(const std::filesystem::path& directory, BufferPool& pool,
                                        const std::function<bool(const std::string&)>& is_taken);

}  // namespace tensormill::rpc
