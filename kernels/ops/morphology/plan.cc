// Morphology: a stencil that takes the largest or the smallest.
#include "kernels/ops/stencil/plan.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

// No tap need reach further than the axis is long.
StencilPlan::Window WindowWithin(int64_t side, int64_t size) {
  const int64_t reach = std::max<int64_t>(size - 1, 0);
  const auto before = static_cast<int>(std::min(side / 2, reach));
  const auto after = static_cast<int>(std::min((side - 1) / 2, reach));
  return {.taps = before + 1 + after, .before = before};
}

DType ComparedAs(DType type) {
  for (const DType tuned : {DType::kUInt8, DType::kFloat32, DType::kFloat64}) {
    if (HoldsExactly(tuned, type)) return tuned;
  }
  return type;
}

}  // namespace

absl::StatusOr<Values> Plan(const MorphologyOp& op, Inputs inputs, Builder& builder) {
  TM_ASSIGN_OR_RETURN(const int row_axis, RowAxis(inputs, op.channels_last));
  TM_RETURN_IF_ERROR(CheckWindow(op.height, op.width));
  const Value& x = inputs[0];
  const bool dilates = op.kind == MorphologyOp::Kind::kDilate;
  return EmitStencil({.down = WindowWithin(op.height, x.shape()[row_axis]),
                      .across = WindowWithin(op.width, x.shape()[row_axis + 1]),
                      .kind = dilates ? StencilPlan::Kind::kMax : StencilPlan::Kind::kMin,
                      .input_type = ComparedAs(x.dtype()),
                      .compute_type = ComparedAs(x.dtype()),
                      .output_type = x.dtype()},
                     x, row_axis, {}, builder);
}

}  // namespace tensormill::plan
