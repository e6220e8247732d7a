#include "server/rpc/pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::rpc {
namespace {

// Which of `declared` the caller's tensor number `position` is.
template <typename Declared>
absl::StatusOr<size_t> Match(const std::vector<Declared>& declared, const std::string& name,
                             size_t position) {
  if (name.empty() && position < declared.size()) return position;
  const auto found = std::ranges::find(declared, name, &Declared::name);
  if (found != declared.end()) return found - declared.begin();
  const std::string names = absl::StrJoin(
      declared, ", ", [](std::string* out, const Declared& one) { *out += Quoted(one.name); });
  if (name.empty()) return Invalid("is one too many, expected only ", names);
  return Invalid("the name ", Quoted(name), " is unknown, expected one of ", names);
}

bool IsSet(const auto& variant) { return !std::holds_alternative<std::monostate>(variant); }

absl::Status BindInputs(const Pipeline& pipeline, Request& request) {
  std::vector<Input> inputs = pipeline.inputs;
  std::vector<bool> given(inputs.size());
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    Input& supplied = request.inputs[i];
    const absl::StatusOr<size_t> place = Match(pipeline.inputs, supplied.name, i);
    if (!place.ok()) return At(place.status(), "input ", i);
    Input& input = inputs[*place];
    if (given[*place])
      return Invalid("input ", Quoted(input.name), " is given twice, expected once");
    given[*place] = true;
    input.source = std::move(supplied.source);
    input.type = std::move(supplied.type);
    // A resident tensor that is made on first use takes the declared type if that is whole.
    const bool whole = std::ranges::count(input.expected->shape, -1) == 0;
    if (!input.type && whole) input.type = input.expected;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i] || IsSet(inputs[i].source)) continue;
    return Invalid("input ", Quoted(inputs[i].name), " is missing, expected ",
                   ToString(*inputs[i].expected));
  }
  inputs.insert(inputs.end(), pipeline.constants.begin(), pipeline.constants.end());
  request.inputs = std::move(inputs);
  return absl::OkStatus();
}

absl::Status BindOutputs(const Pipeline& pipeline, Request& request) {
  if (request.outputs.empty()) {
    request.outputs = pipeline.outputs;
    return absl::OkStatus();
  }
  std::vector<bool> redirected(pipeline.outputs.size());
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    Output& output = request.outputs[i];
    const absl::StatusOr<size_t> place = Match(pipeline.outputs, output.name, i);
    if (!place.ok()) return At(place.status(), "output ", i);
    output.name = pipeline.outputs[*place].name;
    if (!output.expected) output.expected = pipeline.outputs[*place].expected;
    if (std::holds_alternative<ResidentDestination>(output.destination)) redirected[*place] = true;
  }
  for (size_t i = 0; i < pipeline.outputs.size(); ++i) {
    const Output& declared = pipeline.outputs[i];
    if (!redirected[i] && IsSet(declared.destination)) request.outputs.push_back(declared);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Pipeline::Bind(Request& request) const {
  absl::Status status = BindInputs(*this, request);
  if (status.ok()) status = BindOutputs(*this, request);
  if (!status.ok()) return At(status, "pipeline ", Quoted(name));
  request.steps = steps;
  return absl::OkStatus();
}

}  // namespace tensormill::rpc
