// A named pipeline: steps from a file, to which each call binds its own tensors.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/text.h"
#include "server/engine/model_files.h"
#include "server/engine/network.h"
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
  // Set if it stands for this network alone. Its outputs then have no `expected` type, since the
  // sizes that a file declares are often wrong.
  std::shared_ptr<Network> network;
  bool has_file = false;  // as all have but those that stand for a network
  uint64_t signature = 0;
  // These three are a file's.
  std::string description;
  std::vector<Dims> example_shapes;  // of the inputs
  size_t text_hash = 0;
  // Why it, or a network that it needs, is not loaded. It then has nothing else but its name.
  absl::Status failure;

  // Makes `request`, which has a caller's inputs and outputs, into a call of this pipeline. The
  // outputs that the caller asked for stay first; resident tensors to be written may follow.
  // With a `state_key`, the resident tensors that the file names are the key's own.
  absl::Status Bind(Request& request, const std::string& state_key) const;
  // The input that a caller's tensor with this name and position binds to.
  absl::StatusOr<const Input*> FindInput(const std::string& input, size_t position) const;
  // Whether a Decode step reads it. `input` is one of `inputs`.
  bool TakesPictureFile(const Input& input) const;
};

// Makes each resident tensor NAME into NAME@KEY, unless the key is empty.
absl::Status ApplyStateKey(const std::string& key, std::vector<Input>& inputs,
                           std::vector<Output>& outputs);

using Pipelines = std::map<std::string, Pipeline, std::less<>>;

// Of a file's text. An error starts with the line.
absl::StatusOr<Pipeline> ParsePipeline(std::string text, const Networks& networks,
                                       BufferPool& pool);

// Loads each pipeline file, unless `previous`, an earlier result, has it as it is now, and adds one
// for each network whose name is free. A file that fails is reported with its line, and the result
// has its previous version or else its error.
Pipelines LoadPipelines(std::span<const ModelFile> files, const Networks& networks,
                        const Pipelines& previous, BufferPool& pool, ModelReport& report);

// NOT_FOUND, with the names that `known` has. `kind` is what they name.
absl::Status UnknownName(const char* kind, const std::string& name, const auto& known) {
  const auto add_name = [](std::string* out, const auto& entry) { *out += entry.first; };
  return absl::NotFoundError(
      absl::StrCat(kind, " ", Quoted(name), " is unknown, ",
                   known.empty() ? "and the server has none; --models adds them"
                                 : "expected one of " + absl::StrJoin(known, ", ", add_name)));
}

}  // namespace tensormill::service
