#include "server/service/pipeline.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::service {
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

// `declared` is the pipeline's inputs, with the call's state key.
absl::Status BindInputs(const Pipeline& pipeline, const std::vector<Input>& declared,
                        Request& request) {
  std::vector<Input> inputs = declared;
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
    if (usual != nullptr && chosen != nullptr && !chosen->has_initial()) {
      chosen->initial = usual->initial;
      chosen->initial_from = usual->initial_from;
    }
    if (chosen != nullptr && !chosen->dtype && !chosen->initial_from.empty()) {
      chosen->dtype = input.rule->type.dtype;
    }
    input.source = std::move(supplied.source);
    input.type = std::move(supplied.type);
    // A resident tensor that is made on first use takes the declared type if that is whole.
    const bool whole = std::ranges::count(input.rule->type.shape, -1) == 0;
    if (!input.type && whole) input.type = input.rule->type;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i] || IsSet(inputs[i].source)) continue;
    return Invalid("input ", Quoted(inputs[i].name), " is missing, expected ",
                   ToString(inputs[i].rule->type));
  }
  inputs.insert(inputs.end(), pipeline.constants.begin(), pipeline.constants.end());
  request.inputs = std::move(inputs);
  return absl::OkStatus();
}

// An output that replaces one of the file's resident inputs follows that input to the tensor that
// the caller bound it to. Otherwise a caller would read its own state and overwrite another's.
std::vector<Output> FollowInputs(std::vector<Output> outputs, const std::vector<Input>& declared,
                                 const std::vector<Input>& bound) {
  for (Output& output : outputs) {
    auto* written = std::get_if<ResidentDestination>(&output.destination);
    for (size_t i = 0; written != nullptr && i < declared.size(); ++i) {
      const auto* usual = std::get_if<ResidentSource>(&declared[i].source);
      const auto* actual = std::get_if<ResidentSource>(&bound[i].source);
      if (usual == nullptr || actual == nullptr || usual->name != written->name) continue;
      written->name = actual->name;
      break;
    }
  }
  return outputs;
}

// The state is the resident tensors that the file writes. A caller that had only some of them to
// itself would share the rest with every other caller.
absl::Status CheckStateIsWhole(const Pipeline& pipeline, const Request& request) {
  const std::string* own = nullptr;
  const std::string* shared = nullptr;
  const auto note = [&](const std::string& name, bool is_shared) {
    const std::string*& first = is_shared ? shared : own;
    if (first == nullptr) first = &name;
  };
  int tensors = 0;
  for (const Output& output : pipeline.outputs) {
    const auto* state = std::get_if<ResidentDestination>(&output.destination);
    if (state == nullptr) continue;
    ++tensors;
    for (size_t i = 0; i < pipeline.inputs.size(); ++i) {
      const auto* usual = std::get_if<ResidentSource>(&pipeline.inputs[i].source);
      if (usual == nullptr || usual->name != state->name) continue;
      const auto* actual = std::get_if<ResidentSource>(&request.inputs[i].source);
      note(pipeline.inputs[i].name, actual != nullptr && actual->name == state->name);
    }
    note(output.name, std::ranges::any_of(request.outputs, [&](const Output& bound) {
           const auto* written = std::get_if<ResidentDestination>(&bound.destination);
           return written != nullptr && written->name == state->name;
         }));
  }
  // State of one tensor is whole wherever it comes from or goes.
  if (tensors < 2) return absl::OkStatus();
  if (own == nullptr || shared == nullptr) return absl::OkStatus();
  return Invalid("the call binds ", Quoted(*own), " and not ", Quoted(*shared),
                 ", which it would share with other callers; expected all of the state to be "
                 "bound, or a state_key");
}

// What the caller leaves unset stays as the file has it.
void Inherit(const Output& declared, ResidentDestination& chosen) {
  const auto* usual = std::get_if<ResidentDestination>(&declared.destination);
  if (usual == nullptr) return;
  if (!chosen.ttl_seconds) chosen.ttl_seconds = usual->ttl_seconds;
  if (!chosen.transient) chosen.transient = usual->transient;
  chosen.append |= usual->append;
  chosen.durable |= usual->durable;
  if (chosen.location == ResidentDestination::Location::kDefault) chosen.location = usual->location;
}

absl::Status BindOutputs(std::vector<Output> declared, Request& request) {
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

absl::Status Pipeline::Bind(Request& request, const std::string& state_key) const {
  const absl::Status status = [&] {
    std::vector<Input> own_inputs = inputs;
    std::vector<Output> own_outputs = outputs;
    TM_RETURN_IF_ERROR(ApplyStateKey(state_key, own_inputs, own_outputs));
    TM_RETURN_IF_ERROR(BindInputs(*this, own_inputs, request));
    TM_RETURN_IF_ERROR(
        BindOutputs(FollowInputs(std::move(own_outputs), own_inputs, request.inputs), request));
    return state_key.empty() ? CheckStateIsWhole(*this, request) : absl::OkStatus();
  }();
  if (!status.ok()) return At(status, "pipeline ", Quoted(name));
  request.steps = steps;
  return absl::OkStatus();
}

absl::StatusOr<const Input*> Pipeline::FindInput(const std::string& input, size_t position) const {
  const absl::StatusOr<size_t> place = Match(inputs, input, position);
  if (!place.ok()) return At(place.status(), "pipeline ", Quoted(name), ": input ", position);
  return &inputs[*place];
}

bool Pipeline::TakesPictureFile(const Input& input) const {
  return std::ranges::any_of(steps.list(), [&](const Step& step) {
    if (!std::holds_alternative<DecodeOp>(step.op)) return false;
    if (!step.inputs.empty()) return step.inputs.front() == input.name;
    return &step == steps.list().data() && &input == inputs.data();
  });
}

absl::Status ApplyStateKey(const std::string& key, std::vector<Input>& inputs,
                           std::vector<Output>& outputs) {
  if (key.empty()) return absl::OkStatus();
  const auto apply = [&](auto* resident) {
    if (resident == nullptr) return absl::OkStatus();
    // Otherwise two pairs of a name and a key could give one tensor.
    if (resident->name.empty() || resident->name.find('@') != std::string::npos) {
      return Invalid("a resident tensor is called ", Quoted(resident->name),
                     ", expected a name with no \"@\" beside a state_key");
    }
    if (key.size() > kMaxNameBytes) {
      return Invalid("the resident tensor's name has ", resident->name.size() + 1 + key.size(),
                     " bytes with its state_key, expected at most ", kMaxNameBytes);
    }
    absl::StrAppend(&resident->name, "@", key);
    return absl::OkStatus();
  };
  for (Input& input : inputs) {
    auto* source = std::get_if<ResidentSource>(&input.source);
    if (source != nullptr) source->unkeyed_name = source->name;
    TM_RETURN_IF_ERROR(apply(source));
  }
  for (Output& output : outputs) {
    TM_RETURN_IF_ERROR(apply(std::get_if<ResidentDestination>(&output.destination)));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::service
