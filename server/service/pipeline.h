// A named pipeline: steps from a file, to which each call binds its own tensors.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/request.h"

namespace tensormill::service {

struct Pipeline {
  std::string name;
  // Each has a name and a `rule` or an `expected` type. An input's source, if it has one, is its
  // default.
  std::vector<Input> inputs;
  std::vector<Input> constants;
  Steps steps;
  std::vector<Output> outputs;

  // Makes `request`, which has a caller's inputs and outputs, into a call of this pipeline. The
  // outputs that the caller asked for stay first; resident tensors to be written may follow.
  // With a `state_key`, the resident tensors that the file names are the key's own.
  absl::Status Bind(Request& request, const std::string& state_key) const;
  // The input that a caller's tensor with this name and position binds to.
  absl::StatusOr<const Input*> FindInput(const std::string& input, size_t position) const;
};

// Makes each resident tensor NAME into NAME@KEY, unless the key is empty.
absl::Status ApplyStateKey(const std::string& key, std::vector<Input>& inputs,
                           std::vector<Output>& outputs);

using Pipelines = std::map<std::string, Pipeline, std::less<>>;

// Loads each .txtpb, .textproto and .pbtxt file. An error names the file, the line and the cause.
// `is_taken` tells the names that a pipeline cannot have.
absl::StatusOr<Pipelines> LoadPipelines(const std::filesystem::path& directory, BufferPool& pool,
                                        const std::function<bool(const std::string&)>& is_taken);

}  // namespace tensormill::service
