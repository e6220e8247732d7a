// Gather: all three modes become "for each outer position, copy the slice at each slot". Slots are
// offsets into the data as it lies, so a view is never copied first.
#include "kernels/ops/locate/plan.h"

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

using Mode = GatherOp::Mode;

absl::StatusOr<Indexing> IndexingOf(const GatherOp& op, const Value& data, const Value& indices) {
  if (op.mode == Mode::kNd) {
    if (op.axis == 0) return TupleIndexing(data, indices, op.batch_dims);
    return Invalid("axis is ", op.axis, ", expected 0: it does not apply to mode ND");
  }
  if (op.batch_dims != 0) {
    return Invalid("batch_dims is ", op.batch_dims, ", expected 0: it applies only to mode ND");
  }
  if (op.mode == Mode::kElements) return ElementIndexing(data, indices, op.axis);
  TM_ASSIGN_OR_RETURN(const int axis, CheckAxis(op.axis, data.rank(), "axis"));
  return Indexing{.first_axis = axis};
}

}  // namespace

absl::StatusOr<Values> Plan(const GatherOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 2, "data, indices"));
  const Value& data = inputs[0];
  const Value& indices = inputs[1];
  TM_ASSIGN_OR_RETURN(const Indexing indexing, IndexingOf(op, data, indices));
  const int outer_end = op.mode == Mode::kAxis ? indexing.first_axis : 0;
  const int inner_begin = op.mode == Mode::kElements ? data.rank() : indexing.end_axis();
  const Dims outer = Part(data.shape(), 0, outer_end);
  const Dims inner = Part(data.shape(), inner_begin, data.rank());

  const Dims shape = Joined(Joined(outer, indexing.TupleShape(indices)), inner);
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({data.dtype(), shape}));
  TM_ASSIGN_OR_RETURN(const Slots slots,
                      Locate(indices, indexing, data.shape(), data.strides, builder));
  // With empty data and a result that is not, every index is out of range and Locate fails.
  if (result.empty() || data.empty()) return Values{result};

  const Operand source = data.Shifted(-slots.origin);
  builder.Emit(KernelKind::kGather, {slots.value.start, source}, {result.start}).gather = {
      .outer = MergeAxes(Zip(outer, data.strides)),
      .inner = MergeAxes(Zip(inner, Part(data.strides, inner_begin, data.rank()))),
      .count = slots.value.type.count(),
      .element_bytes = ElementBytes(data.dtype()),
      .slot_type = slots.value.dtype(),
  };
  return Values{result};
}

Cost CostOf(const GatherPlan& plan, const Kernel& /*kernel*/) {
  return {Count(plan.outer) * static_cast<double>(plan.count) *
          (Cost::kRandomAccessBytes + Count(plan.inner) * plan.element_bytes)};
}

std::optional<Probe> ProbeOf(Tag<GatherPlan>, int64_t bytes) {
  return Probe{{Probe::Table(), Probe::Points(bytes)}, GatherOp{.mode = GatherOp::Mode::kNd}};
}

}  // namespace tensormill::plan
