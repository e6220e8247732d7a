// Connects steps by name, has each op planned, and gives every output a buffer of its own.
#include "kernels/plan/program.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/ops/model/network_type.h"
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
  // Set until the value that this input is made from exists.
  const ProgramInput::Derivation* awaits = nullptr;
};

// The inputs and the outputs of the steps so far, in order.
class Scope {
 public:
  absl::Status Add(Named entry) {
    if (!entry.name.empty() && Lookup(entry.name) != nullptr) {
      return Invalid("the name ", Quoted(entry.name), " is taken, expected a new one");
    }
    awaiting_ += entry.awaits != nullptr ? 1 : 0;
    entries_.push_back(std::move(entry));
    return absl::OkStatus();
  }

  // Gives a value to each derived input whose source now exists.
  absl::Status Derive(Builder& builder) {
    for (size_t i = 0; awaiting_ > 0 && i < entries_.size(); ++i) {
      Named& input = entries_[i];
      const Named* source = input.awaits != nullptr ? Lookup(input.awaits->source) : nullptr;
      if (source == nullptr || source->awaits != nullptr) continue;
      absl::StatusOr<Value> value = Derived(*input.awaits, source->value, builder);
      if (!value.ok()) return At(value.status(), "input ", i);
      input = {input.name, *std::move(value), -1};
      builder.draft().program.derived_inputs.emplace_back(i, input.value.type);
      --awaiting_;
    }
    return absl::OkStatus();
  }

  absl::Status CheckAllDerived() const {
    for (size_t i = 0; awaiting_ > 0 && i < entries_.size(); ++i) {
      TM_RETURN_IF_ERROR(CheckDerived(entries_[i]));
    }
    return absl::OkStatus();
  }

  static absl::Status CheckDerived(const Named& entry) {
    if (entry.awaits == nullptr) return absl::OkStatus();
    return Invalid("initial_from is ", Quoted(entry.awaits->source),
                   ", expected the name of another input, or of an output that comes before the ",
                   "resident tensor is read");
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

  // The inputs of a step, which is the next one.
  absl::StatusOr<std::vector<const Named*>> InputsOf(const Step& step, int index) const {
    std::vector<const Named*> inputs;
    for (const std::string& name : step.inputs) {
      TM_ASSIGN_OR_RETURN(inputs.emplace_back(), Find(name));
      TM_RETURN_IF_ERROR(CheckDerived(*inputs.back()));
    }
    if (!inputs.empty()) return inputs;
    const std::span<const Named> latest = Latest(index - 1);
    for (const Named& input : index == 0 ? latest : latest.first(1)) {
      TM_RETURN_IF_ERROR(CheckDerived(input));
      inputs.push_back(&input);
    }
    return inputs;
  }

  std::span<const Named> entries() const { return entries_; }

 private:
  static absl::StatusOr<Value> Derived(const ProgramInput::Derivation& how, const Value& source,
                                       Builder& builder) {
    const TensorType type{how.dtype.value_or(source.dtype()), source.shape()};
    TM_RETURN_IF_ERROR(CheckType(type));
    if (!how.value) return type == source.type ? source : builder.Copy(source, type.dtype);
    uint64_t element = 0;
    TM_RETURN_IF_ERROR(StoreScalar(type.dtype, *how.value, &element));
    return builder.Filled(type, *how.value);
  }

  const Named* Lookup(std::string_view name) const {
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [name](const Named& entry) { return entry.name == name; });
    return found == entries_.end() ? nullptr : &*found;
  }

  std::vector<Named> entries_;
  int awaiting_ = 0;
};

// The dtype that an output fixes for the step's first result.
std::optional<DType> DestinationType(const Step& step, bool last,
                                     std::span<const ProgramOutput> outputs) {
  if (step.destination_dtype) return step.destination_dtype;
  for (const ProgramOutput& output : outputs) {
    const bool takes_it = output.name.empty()
                              ? std::exchange(last, false)
                              : !step.outputs.empty() && step.outputs[0] == output.name;
    if (takes_it && output.dtype) return output.dtype;
  }
  return std::nullopt;
}

// A plan's own memory counts against no limit of the server's.
absl::Status CheckPlanSize(const Program& program) {
  constexpr size_t kMaxKernels = 4096;
  constexpr size_t kMaxConstantMebibytes = 64;
  if (program.kernels.size() > kMaxKernels) {
    return Invalid("the steps so far need ", program.kernels.size(), " kernels, expected at most ",
                   kMaxKernels);
  }
  if (program.constants.size() <= kMaxConstantMebibytes << 20) return absl::OkStatus();
  return Invalid("the steps so far need ", program.constants.size(),
                 " bytes of tables, expected at most ", kMaxConstantMebibytes, " MiB");
}

absl::Status PlanStep(const Step& step, int index, Scope& scope, Builder& builder) {
  absl::InlinedVector<Value, 4> inputs;
  TM_ASSIGN_OR_RETURN(const auto named, scope.InputsOf(step, index));
  for (const Named* input : named) inputs.push_back(input->value);

  const auto plan_op = [&](const auto& op) { return plan::Plan(op, inputs, builder); };
  TM_ASSIGN_OR_RETURN(const plan::Values results, std::visit(plan_op, step.op));
  TM_RETURN_IF_ERROR(CheckPlanSize(builder.draft().program));
  if (step.outputs.size() > results.size()) {
    return Invalid("names ", step.outputs.size(), " outputs, expected at most ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = i < step.outputs.size() ? step.outputs[i] : std::string_view();
    TM_RETURN_IF_ERROR(scope.Add({name, results[i], index}));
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

// Ends the program before `later[0]`, which is a network and has the position `index`.
absl::StatusOr<Program> StopAtNetwork(std::span<const ProgramInput> inputs,
                                      std::span<const Step> later, int index,
                                      std::span<const ProgramOutput> outputs, const Scope& scope,
                                      Builder& builder) {
  TM_ASSIGN_OR_RETURN(std::vector<const Named*> chosen, scope.InputsOf(later[0], index));
  std::vector<TensorType> types;
  types.reserve(chosen.size());
  for (const Named* input : chosen) types.push_back(input->value.type);
  const auto& op = std::get<ModelOp>(later[0].op);
  TM_RETURN_IF_ERROR(MatchNetworkInputs(op, types).status());
  TM_RETURN_IF_ERROR(MatchNetworkOutputs(op).status());

  const auto is_needed = [&](std::string_view name) {
    const auto reads = [&](const Step& step) { return std::ranges::count(step.inputs, name) > 0; };
    const auto starts_as = [&](const ProgramInput& input) {
      return input.derivation && input.derivation->source == name;
    };
    return std::ranges::any_of(later.subspan(1), reads) || std::ranges::any_of(inputs, starts_as) ||
           std::ranges::count(outputs, name, &ProgramOutput::name) > 0;
  };
  for (const Named& entry : scope.entries().subspan(inputs.size())) {
    if (!entry.name.empty() && is_needed(entry.name)) chosen.push_back(&entry);
  }
  Program& program = builder.draft().program;
  program.end_step = index;
  program.network_inputs = static_cast<int>(types.size());
  TM_RETURN_IF_ERROR(BindOutputs(chosen, {}, builder));
  return plan::AssignBuffers(std::move(builder.draft()), inputs, {});
}

absl::StatusOr<Program> CompileOnce(std::span<const ProgramInput> inputs,
                                    std::span<const Step> steps,
                                    std::span<const ProgramOutput> outputs, AtNetwork at_network) {
  Builder builder(inputs, outputs);
  Program& program = builder.draft().program;
  program.first_step = inputs.empty() ? 0 : inputs.back().step + 1;
  program.end_step = static_cast<int>(steps.size());
  for (const Step& step : steps) program.step_ops.push_back(OpName(step.op));
  Scope scope;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const absl::StatusOr<Value> value = builder.AddInput(inputs[i]);
    const auto* derivation = inputs[i].derivation ? &*inputs[i].derivation : nullptr;
    const absl::Status status =
        value.ok() ? scope.Add({inputs[i].name, *value, inputs[i].step, derivation})
                   : value.status();
    if (!status.ok()) return At(status, "input ", i);
  }
  TM_RETURN_IF_ERROR(scope.Derive(builder));
  const auto step_count = static_cast<int>(steps.size());
  for (int i = program.first_step; i < step_count; ++i) {
    const char* op = program.step_ops[i];
    if (at_network == AtNetwork::kStop && std::holds_alternative<ModelOp>(steps[i].op)) {
      auto part = StopAtNetwork(inputs, steps.subspan(i), i, outputs, scope, builder);
      if (!part.ok()) return At(part.status(), "step ", i, " (", op, ")");
      return part;
    }
    builder.SetStep(i, DestinationType(steps[i], i + 1 == step_count, outputs),
                    FirstInputOf(inputs, steps, i));
    const absl::Status status = PlanStep(steps[i], i, scope, builder);
    if (!status.ok()) return At(status, "step ", i, " (", op, ")");
    TM_RETURN_IF_ERROR(scope.Derive(builder));
  }
  TM_RETURN_IF_ERROR(scope.CheckAllDerived());
  TM_ASSIGN_OR_RETURN(const auto chosen, ChooseOutputs(outputs, scope, step_count - 1));
  TM_RETURN_IF_ERROR(BindOutputs(chosen, outputs, builder));
  return plan::AssignBuffers(std::move(builder.draft()), inputs, outputs);
}

}  // namespace

int FirstInputOf(std::span<const ProgramInput> inputs, std::span<const Step> steps, int step) {
  if (steps[step].inputs.empty()) return step == 0 && !inputs.empty() ? 0 : -1;
  const auto found = std::ranges::find(inputs, steps[step].inputs[0], &ProgramInput::name);
  return found == inputs.end() ? -1 : static_cast<int>(found - inputs.begin());
}

absl::StatusOr<Program> Compile(std::span<const ProgramInput> inputs, std::span<const Step> steps,
                                std::span<const ProgramOutput> outputs, AtNetwork at_network) {
  TM_ASSIGN_OR_RETURN(Program program, CompileOnce(inputs, steps, outputs, at_network));
  // A file can prove to be damaged, and a request that fails must change nothing.
  const auto committed = std::span(program.kernels).subspan(program.commit_kernel);
  if (std::ranges::count(committed, KernelKind::kDecode, &Kernel::kind) == 0) return program;
  std::vector<ProgramOutput> copied(outputs.begin(), outputs.end());
  for (ProgramOutput& output : copied) output.replaces_input = -1;
  return CompileOnce(inputs, steps, copied, at_network);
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

absl::Status Program::Explain(const JobReport& report) const {
  if (report.outcome == Outcome::kBadIndex) return Explain(report.fault);
  if (report.outcome != Outcome::kBadFile) return absl::OkStatus();
  const int step = kernel_steps[report.fault.kernel];
  return Invalid("step ", step, " (", step_ops[step], "): ", report.message);
}

absl::Status Program::Explain(const IndexFault& fault) const {
  const LocatePlan& plan = *LocatePlanOf(kernels[fault.kernel]);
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
