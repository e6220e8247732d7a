// TopK: every axis but one becomes a loop over rows.
#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const TopKOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const Value& x = inputs[0];
  TM_ASSIGN_OR_RETURN(const int axis, CheckAxis(op.axis, x.rank(), "axis"));
  const int64_t length = x.shape()[axis];
  if (op.k < 0 || op.k > length) {
    return Invalid("k is ", op.k, ", outside [0, ", length, "] on axis ", axis);
  }
  TM_RETURN_IF_ERROR(CheckIndexType(op.index_dtype, length - 1));

  Dims shape = x.shape();
  shape[axis] = op.k;
  TM_ASSIGN_OR_RETURN(const Value indices, builder.NewTensor({op.index_dtype, shape}));
  TM_ASSIGN_OR_RETURN(const Value values, builder.NewTensor({x.dtype(), shape}));
  if (!indices.empty()) {
    const Axes<2> rows = Select(Zip(shape, x.strides, values.strides), ~AxisSet().set(axis));
    builder.Emit(KernelKind::kTopK, {x.start}, {indices.start, values.start}).top_k = {
        .rows = MergeAxes(SortedByStride(rows, TopKPlan::kInput)),
        .length = length,
        .k = op.k,
        .input_stride = x.strides[axis],
        .output_stride = values.strides[axis],
        .input_type = x.dtype(),
        .index_type = op.index_dtype,
        .smallest = op.smallest,
        .last_tie = op.last_tie,
    };
  }
  return Values{indices, values};
}

Cost CostOf(const TopKPlan& plan, const Kernel& /*kernel*/) {
  constexpr double kFullSortWeight = 24;
  return {
      .bytes = Count(plan.rows) * static_cast<double>(plan.length + plan.k) *
               ElementBytes(plan.input_type),
      .weight =
          1 + kFullSortWeight * static_cast<double>(plan.k) / static_cast<double>(plan.length),
  };
}

std::optional<Probe> ProbeOf(Tag<TopKPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, TopKOp{.k = 5}};
}

}  // namespace tensormill::plan
