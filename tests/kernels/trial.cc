#include "tests/kernels/trial.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "kernels/core/status_macros.h"

namespace tensormill::conformance {
namespace {

using reference::Answer;
using reference::Case;
using reference::Tensor;

absl::StatusOr<Program> PlanCase(const Case& test) {
  std::vector<ProgramOutput> outputs;
  outputs.reserve(test.outputs.size());
  for (const Case::Output& output : test.outputs) {
    outputs.push_back({.name = output.name, .replaces_input = output.replaces_input});
  }
  // Memory that can vanish changes the plan, but must not change the result.
  reference::Random random(test.id);
  std::vector<ProgramInput> inputs;
  for (int i = 0; i < std::ssize(test.inputs); ++i) {
    const Tensor& input = test.inputs[i];
    const bool replaced = std::ranges::count(outputs, i, &ProgramOutput::replaces_input) > 0;
    inputs.push_back({.name = reference::InputName(i),
                      .type = input.type(),
                      .strides = input.dense() ? Dims{} : input.strides(),
                      .unreliable = !replaced && random.OneIn(3)});
  }
  return Compile(inputs, test.steps, outputs);
}

bool SameBytes(const Tensor& a, const Tensor& b) {
  return a.count() == 0 ||
         std::memcmp(a.memory().data(), b.memory().data(), a.memory().size()) == 0;
}

bool PromisesSameBits(const Step& step) {
  const auto* scatter = std::get_if<ScatterOp>(&step.op);
  return scatter == nullptr || !scatter->unordered;
}

absl::Status CheckRefusal(const absl::Status& status) {
  if (absl::EndsWith(status.message(), "only the host runs this kernel")) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("status is ", status.ToString(), ", expected a refusal"));
}

}  // namespace

Trial::Trial(Case test, reference::Judge judge, Program program)
    : test_(std::move(test)), judge_(std::move(judge)), program_(std::move(program)) {}

absl::StatusOr<Trial> Trial::For(Case test) {
  absl::StatusOr<Program> program = PlanCase(test);
  if (!program.ok()) return At(program.status(), "the planner refused it");
  TM_ASSIGN_OR_RETURN(reference::Judge judge, reference::Judge::For(test));
  return Trial(std::move(test), std::move(judge), *std::move(program));
}

Answer Trial::Run(Runner& runner, std::byte poison, bool may_commit) const {
  return runner.Run(test_, program_, {absl::StrCat(test_.id, "#", round_), poison, may_commit});
}

absl::Status Trial::Check(const Answer& answer) {
  if (answer.ok() && accepted_ && std::ranges::equal(*answer, *accepted_, SameBytes)) {
    return absl::OkStatus();
  }
  TM_RETURN_IF_ERROR(judge_.Check(answer));
  if (answer.ok()) accepted_ = *answer;
  return absl::OkStatus();
}

bool Trial::NeedsHost() const {
  return std::ranges::any_of(program_.kernels, IsHostOnly, &Kernel::kind);
}

absl::Status Trial::RunOnce(Runner& runner) {
  ++round_;
  const Answer answer = Run(runner, std::byte{0xA5});
  const absl::Status status =
      runner.on_gpu() && NeedsHost() ? CheckRefusal(answer.status()) : Check(answer);
  return status.ok() ? status : At(status, runner.label());
}

absl::Status Trial::RunThoroughly(Runner& runner) {
  TM_RETURN_IF_ERROR(RunOnce(runner));
  const std::optional<std::vector<Tensor>> first = accepted_;
  const Answer second = Run(runner, std::byte{0xFF});
  if (const absl::Status status = Check(second); !status.ok()) {
    return At(status, runner.label(), ", second run");
  }
  if (!first) return absl::OkStatus();

  for (size_t i = 0; i < first->size() && std::ranges::all_of(test_.steps, PromisesSameBits); ++i) {
    if (SameBytes((*first)[i], (*second)[i])) continue;
    // The contract leaves open a NaN's payload, and which zero a min or max takes.
    const absl::Status status = reference::Expected::ByValue((*first)[i]).Compare((*second)[i]);
    if (!status.ok()) return At(status, runner.label(), ": output ", i, " differs between runs");
  }

  if (program_.commit_kernel == std::ssize(program_.kernels)) return absl::OkStatus();
  const absl::Status refused = Run(runner, std::byte{0}, /*may_commit=*/false).status();
  if (absl::IsCancelled(refused)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(runner.label(), ": with the commit refused, status is ",
                                          refused.ToString(), "; expected CANCELLED"));
}

absl::Status Trial::RunWhileInputsChange(Runner& runner) const {
  const auto is_large = [](const Tensor& input) { return input.count() >= 20'000; };
  if (test_.literal_only || std::ranges::none_of(test_.inputs, is_large)) return absl::OkStatus();
  const absl::Status status =
      runner.Run(test_, program_, {.layout_seed = test_.id, .scribble = true}).status();
  if (status.ok() || absl::IsInvalidArgument(status)) return absl::OkStatus();
  return At(status, runner.label(), ", while the inputs changed");
}

}  // namespace tensormill::conformance
