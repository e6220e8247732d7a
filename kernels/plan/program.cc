// Connects steps by name, has each op planned, and gives every output a buffer of its own.
#include "kernels/plan/program.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/plan/buffers.h"
#include "kernels/plan/builder.h"
#include "kernels/plan/ops.h"

namespace tensormill {
namespace {

using plan::Builder;
using plan::Value;

struct Named {
  std::string_view name;  // may be empty
  Value value;
  int step;  // -1 for an input
};

// The inputs and the outputs of the steps so far, in order.
class Scope {
 public:
  absl::Status Add(std::string_view name, const Value& value, int step) {
    if (!name.empty() && Lookup(name) != nullptr) {
      return Invalid("the name ", Quoted(name), " is taken, expected a new one");
    }
    entries_.push_back({name, value, step});
    return absl::OkStatus();
  }

  absl::StatusOr<const Named*> Find(std::string_view name) const {
    if (const Named* found = name.empty() ? nullptr : Lookup(name)) return found;
    constexpr size_t kMaxListed = 12;
    std::vector<std::string> known;
    for (const Named& entry : entries_) {
      if (!entry.name.empty() && known.size() < kMaxListed) known.push_back(Quoted(entry.name));
    }
    return Invalid("the name ", Quoted(name), " is unknown, expected ",
                   known.empty() ? "that of an input or an earlier output"
                                 : "one of " + absl::StrJoin(known, ", "));
  }

  // What the latest step gave, or before the first the inputs.
  std::span<const Named> Latest(int step) const {
    const auto first = std::find_if(entries_.begin(), entries_.end(),
                                    [step](const Named& entry) { return entry.step == step; });
    return {first, entries_.end()};
  }

 private:
  const Named* Lookup(std::string_view name) const {
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [name](const Named& entry) { return entry.name == name; });
    return found == entries_.end() ? nullptr : &*found;
  }

  std::vector<Named> entries_;
};

absl::Status PlanStep(const Step& step, int index, Scope& scope, Builder& builder) {
  absl::InlinedVector<Value, 4> inputs;
  for (const std::string& name : step.inputs) {
    TM_ASSIGN_OR_RETURN(const Named* input, scope.Find(name));
    inputs.push_back(input->value);
  }
  if (step.inputs.empty()) {
    const std::span<const Named> latest = scope.Latest(index - 1);
    for (const Named& input : index == 0 ? latest : latest.first(1)) inputs.push_back(input.value);
  }

  builder.SetStep(index);
  const auto plan_op = [&](const auto& op) { return plan::Plan(op, inputs, builder); };
  TM_ASSIGN_OR_RETURN(const plan::Values results, std::visit(plan_op, step.op));
  if (step.outputs.size() > results.size()) {
    return Invalid("names ", step.outputs.size(), " outputs, expected at most ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = i < step.outputs.size() ? step.outputs[i] : std::string_view();
    TM_RETURN_IF_ERROR(scope.Add(name, results[i], index));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<const Named*>> ChooseOutputs(std::span<const ProgramOutput> outputs,
                                                        const Scope& scope, int last_step) {
  const std::span<const Named> last = scope.Latest(last_step);
  std::vector<const Named*> chosen;
  if (outputs.empty()) {
    const auto has_name = [](const Named& entry) { return !entry.name.empty(); };
    const bool only_named = last_step >= 0 && std::any_of(last.begin(), last.end(), has_name);
    for (const Named& entry : last) {
      if (!only_named || has_name(entry)) chosen.push_back(&entry);
    }
  }
  size_t unnamed = 0;
  for (const ProgramOutput& output : outputs) {
    if (!output.name.empty()) {
      const absl::StatusOr<const Named*> found = scope.Find(output.name);
      if (!found.ok()) return At(found.status(), "output ", chosen.size());
      chosen.push_back(*found);
    } else if (unnamed < last.size()) {
      chosen.push_back(&last[unnamed++]);
    } else {
      return Invalid("output ", chosen.size(), ": has no name, expected one: only ", last.size(),
                     " can go without");
    }
  }
  return chosen;
}

absl::Status BindOutputs(const std::vector<const Named*>& chosen,
                         std::span<const ProgramOutput> outputs, Builder& builder) {
  std::vector<Program::Output>& bound = builder.draft().program.outputs;
  bound.resize(chosen.size(), {.buffer = -1});
  // Of two outputs with one value, the one that can stay in place gets the original.
  for (const bool replacing : {true, false}) {
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (replacing != (!outputs.empty() && outputs[i].replaces_input >= 0)) continue;
      Value value = chosen[i]->value;
      const bool taken = std::any_of(bound.begin(), bound.end(), [&](const Program::Output& other) {
        return other.buffer == value.start.buffer;
      });
      if (taken || !builder.IsTemporary(value) || !builder.IsWholeBuffer(value)) {
        builder.SetStep(chosen[i]->step);
        TM_ASSIGN_OR_RETURN(value, builder.Copy(value, value.dtype()));
      }
      bound[i] = {std::string(chosen[i]->name), value.type, value.start.buffer};
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Program> Compile(std::span<const ProgramInput> inputs, std::span<const Step> steps,
                                std::span<const ProgramOutput> outputs) {
  Builder builder(inputs, outputs);
  Scope scope;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const absl::StatusOr<Value> value = builder.AddInput(inputs[i]);
    const absl::Status status = value.ok() ? scope.Add(inputs[i].name, *value, -1) : value.status();
    if (!status.ok()) return At(status, "input ", i);
  }
  const auto step_count = static_cast<int>(steps.size());
  for (int i = 0; i < step_count; ++i) {
    const char* op = builder.draft().program.step_ops.emplace_back(OpName(steps[i].op));
    const absl::Status status = PlanStep(steps[i], i, scope, builder);
    if (!status.ok()) return At(status, "step ", i, " (", op, ")");
  }
  TM_ASSIGN_OR_RETURN(const auto chosen, ChooseOutputs(outputs, scope, step_count - 1));
  TM_RETURN_IF_ERROR(BindOutputs(chosen, outputs, builder));
  return plan::AssignBuffers(std::move(builder.draft()), inputs, outputs);
}

Job Program::MakeJob(const char** kernel_names) const {
  return {
      .kernels = kernels.data(),
      .kernel_count = static_cast<int>(kernels.size()),
      .buffers = buffers.data(),
      .buffer_count = static_cast<int>(buffers.size()),
      .kernel_names = kernel_names,
      .commit_kernel = commit_kernel,
  };
}

absl::Status Program::Explain(const IndexFault& fault) const {
  const LocatePlan& plan = kernels[fault.kernel].plan.locate;
  const IndexSource& source =
      *std::find_if(index_sources.begin(), index_sources.end(),
                    [&](const IndexSource& other) { return other.kernel == fault.kernel; });
  Dims coordinates = source.shape;
  int64_t rest = fault.position;
  for (size_t axis = coordinates.size(); axis-- > 0; rest /= source.shape[axis]) {
    coordinates[axis] = rest % source.shape[axis];
  }
  const int64_t component = fault.position % plan.components;
  const int64_t size = plan.sizes[component];
  const Scalar value =
      IsSigned(plan.index_type) ? Scalar(static_cast<int64_t>(fault.value)) : Scalar(fault.value);
  const int step = kernel_steps[fault.kernel];
  return Invalid("step ", step, " (", step_ops[step], "): indices",
                 coordinates.empty() ? "" : ToString(coordinates), " is ", ToString(value),
                 ", outside [", -size, ", ", size - 1, "] on axis ", source.first_axis + component);
}

}  // namespace tensormill
