// Gather: all three modes become "for each outer position, copy the slice at each slot". Slots are
// offsets into the data as it lies, so a view is never copied first.
#include "kernels/ops/locate/plan.h"

#include <bit>
#include <cmath>

#include "kernels/core/convert.h"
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

// The fill as an element, repeated through a word.
absl::StatusOr<uint64_t> FillWord(const Scalar& fill, DType dtype) {
  alignas(8) char bytes[8];
  for (int at = 0; at < 8; at += ElementBytes(dtype)) {
    const absl::Status status = StoreScalar(dtype, fill, bytes + at);
    if (!status.ok()) return At(status, "fill");
  }
  if (std::isfinite(ExactValue(fill)) && std::isinf(LoadAs<double>(dtype, bytes, 0))) {
    return Invalid("fill: value is ", ToString(fill), ", expected one in the range of ",
                   DTypeName(dtype));
  }
  return std::bit_cast<uint64_t>(bytes);
}

}  // namespace

absl::StatusOr<Values> Plan(const GatherOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 2, "data, indices"));
  const Value& data = inputs[0];
  const Value& indices = inputs[1];
  TM_ASSIGN_OR_RETURN(Indexing indexing, IndexingOf(op, data, indices));
  indexing.tolerant = op.fill.has_value();
  TM_ASSIGN_OR_RETURN(const uint64_t fill, op.fill ? FillWord(*op.fill, data.dtype()) : 0);
  const int outer_end = op.mode == Mode::kAxis ? indexing.first_axis : 0;
  const int inner_begin = op.mode == Mode::kElements ? data.rank() : indexing.end_axis();
  const Dims outer = Part(data.shape(), 0, outer_end);
  const Dims inner = Part(data.shape(), inner_begin, data.rank());

  const Dims shape = Joined(Joined(outer, indexing.TupleShape(indices)), inner);
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({data.dtype(), shape}));
  TM_ASSIGN_OR_RETURN(const Slots slots,
                      Locate(indices, indexing, data.shape(), data.strides, builder));
  // With empty data and a result that is not, every index is out of range.
  if (op.fill && data.empty()) return Values{builder.Filled(result.type, *op.fill)};
  if (result.empty() || data.empty()) return Values{result};

  const Operand source = data.Shifted(-slots.origin);
  builder.Emit(KernelKind::kGather, {slots.value.start, source}, {result.start}).gather = {
      .outer = MergeAxes(Zip(outer, data.strides)),
      .inner = MergeAxes(Zip(inner, Part(data.strides, inner_begin, data.rank()))),
      .count = slots.value.type.count(),
      .invalid_slot = op.fill ? slots.invalid : -1,
      .fill = fill,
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
