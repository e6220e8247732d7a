#include "server/service/pipeline_migration.h"

#include <algorithm>
#include <optional>
#include <variant>

namespace tensormill::service {
namespace {

// Of the last step's first input.
absl::StatusOr<TensorType> FirstInputType(std::span<const ProgramInput> inputs,
                                          std::vector<Step> steps) {
  Step& probe = steps.back();
  if (probe.inputs.empty() && steps.size() == 1 && !inputs.empty()) return inputs.front().type;
  probe.op = ReorderOp{};
  probe.inputs.resize(std::min<size_t>(probe.inputs.size(), 1));
  probe.outputs.clear();
  const absl::StatusOr<Program> program = Compile(inputs, steps, {});
  if (!program.ok()) return program.status();
  return program->outputs.front().type;
}

// Dividing gave the type that adding does.
std::optional<DType> TypeOfSum(std::span<const ProgramInput> inputs, std::vector<Step> steps) {
  steps.back().op = MapOp{.kind = MapKind::kAdd};
  steps.back().outputs.clear();
  const absl::StatusOr<Program> program = Compile(inputs, steps, {});
  return program.ok() ? std::optional(program->outputs.front().type.dtype) : std::nullopt;
}

}  // namespace

void MigrateFromVersion1(std::span<const ProgramInput> inputs, std::vector<Step>& steps) {
  const absl::StatusOr<TensorType> x = FirstInputType(inputs, steps);
  if (!x.ok()) return;
  Op& op = steps.back().op;
  if (auto* reduce = std::get_if<ReduceOp>(&op); reduce != nullptr && !reduce->dtype) {
    reduce->dtype = UnwidenedType(reduce->kind, x->dtype);
  }
  if (auto* reorder = std::get_if<ReorderOp>(&op); reorder != nullptr && !reorder->dtype) {
    const bool affine = std::holds_alternative<ReorderOp::Affine>(reorder->arithmetic);
    if (affine && !reorder->accumulate) reorder->dtype = x->dtype;
  }
  if (auto* map = std::get_if<MapOp>(&op); map != nullptr && !map->dtype) {
    if (map->kind == MapKind::kDivide) map->dtype = TypeOfSum(inputs, steps);
  }
  if (auto* image = std::get_if<ImageOp>(&op)) {
    image->batch = !ImageOp::IsPacked(image->source) && x->rank() == 3;
  }
}

}  // namespace tensormill::service
