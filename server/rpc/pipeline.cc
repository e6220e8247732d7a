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
    const auto* usual = std::get_if<ResidentSource>(&input.source);
    auto* chosen = std::get_if<ResidentSource>(&supplied.source);
    if (usual != nullptr && chosen != nullptr && !chosen->initial) chosen->initial = usual->initial;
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

// An output that replaces one of the file's resident inputs follows that input to the tensor that
// the caller bound it to. Otherwise a caller would read its own state and overwrite another's.
std::vector<Output> DeclaredOutputs(const Pipeline& pipeline, const std::vector<Input>& bound) {
  std::vector<Output> outputs = pipeline.outputs;
  for (Output& output : outputs) {
    auto* written = std::get_if<ResidentDestination>(&output.destination);
    for (size_t i = 0; written != nullptr && i < pipeline.inputs.size(); ++i) {
      const auto* usual = std::get_if<ResidentSource>(&pipeline.inputs[i].source);
      const auto* actual = std::get_if<ResidentSource>(&bound[i].source);
      if (usual == nullptr || actual == nullptr || usual->name != written->name) continue;
      written->name = actual->name;
      break;
    }
  }
  return outputs;
}

// What the caller leaves unset stays as the file has it.
void Inherit(const Output& declared, ResidentDestination& chosen) {
  const auto* usual = std::get_if<ResidentDestination>(&declared.destination);
  if (usual == nullptr) return;
  if (!chosen.ttl_seconds) chosen.ttl_seconds = usual->ttl_seconds;
  if (chosen.location == ResidentDestination::Location::kDefault) chosen.location = usual->location;
}

absl::Status BindOutputs(const Pipeline& pipeline, Request& request) {
  std::vector<Output> declared = DeclaredOutputs(pipeline, request.inputs);
  if (request.outputs.empty()) {
    request.outputs = std::move(declared);
    return absl::OkStatus();
  }
  std::vector<bool> redirected(declared.size());
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    Output& output = request.outputs[i];
    const absl::StatusOr<size_t> place = Match(declared, output.name, i);
    if (!place.ok()) return At(place.status(), "output ", i);
    output.name = declared[*place].name;
    if (!output.expected) output.expected = declared[*place].expected;
    if (auto* chosen = std::get_if<ResidentDestination>(&output.destination)) {
      Inherit(declared[*place], *chosen);
      redirected[*place] = true;
    }
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    if (!redirected[i] && IsSet(declared[i].destination)) request.outputs.push_back(declared[i]);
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
