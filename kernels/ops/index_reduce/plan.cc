// IndexReduce: like Reduce, but the reduced axes keep their order, which breaks ties. Each form of
// index is a weight ("label") for every axis, so kernels need not know the forms.
#include "kernels/core/status_macros.h"
#include "kernels/ops/index_reduce/match_range.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

using IndexForm = IndexReduceOp::IndexForm;

absl::Status CheckOptions(const IndexReduceOp& op) {
  if (op.coordinate_axis != 0 && op.index_form != IndexForm::kCoordinate) {
    return Invalid("coordinate_axis is ", op.coordinate_axis,
                   ", expected 0: it applies only to index_form COORDINATE");
  }
  if (!IsMatch(op.kind)) {
    if (!op.condition) return absl::OkStatus();
    return Invalid("condition is set, expected none: it applies only to first and last match");
  }
  if (op.last_tie) return Invalid("last_tie is set, expected LAST_MATCH without it");
  if (IsUnsigned(op.index_dtype)) {
    return Invalid("index_dtype is ", DTypeName(op.index_dtype),
                   ", expected a signed type, since no match gives -1");
  }
  return absl::OkStatus();
}

// What one step along each axis adds to the index.
absl::StatusOr<Dims> Labels(const IndexReduceOp& op, const Dims& shape, AxisSet reduced) {
  if (op.index_form == IndexForm::kFlat) return DenseStrides(shape);
  const auto rank = static_cast<int>(shape.size());
  Dims labels(rank, 0);
  if (op.index_form == IndexForm::kCoordinate) {
    TM_ASSIGN_OR_RETURN(const int axis, CheckAxis(op.coordinate_axis, rank, "coordinate_axis"));
    if (!reduced[axis]) {
      return Invalid("coordinate_axis is ", op.coordinate_axis, ", expected one of the axes ",
                     ToString(op.axes));
    }
    labels[axis] = 1;
    return labels;
  }
  const Dims within = DenseStrides(ReducedShape(shape, ~reduced, true));
  for (int axis = 0; axis < rank; ++axis) labels[axis] = reduced[axis] ? within[axis] : 0;
  return labels;
}

}  // namespace

absl::StatusOr<Values> Plan(const IndexReduceOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  TM_RETURN_IF_ERROR(CheckOptions(op));
  const Value& x = inputs[0];
  TM_ASSIGN_OR_RETURN(AxisSet axes, CheckAxes(op.axes, x.rank(), "axes"));
  if (op.axes.empty()) axes.set();

  TM_ASSIGN_OR_RETURN(const Dims labels, Labels(op, x.shape(), axes));
  int64_t largest = 0;
  for (int axis = 0; axis < x.rank(); ++axis) largest += (x.shape()[axis] - 1) * labels[axis];
  TM_RETURN_IF_ERROR(CheckIndexType(op.index_dtype, largest));

  MatchRange match{};
  if (IsMatch(op.kind)) {
    TM_ASSIGN_OR_RETURN(match,
                        PlanMatch(op.condition.value_or(Condition{}), x.dtype(), op.skip_nan));
  }

  const Dims shape = ReducedShape(x.shape(), axes, op.keep_dims);
  TM_ASSIGN_OR_RETURN(const Value index, builder.NewTensor({op.index_dtype, shape}));
  TM_ASSIGN_OR_RETURN(const Value value, builder.NewTensor({x.dtype(), shape}));
  const int64_t length = Product(ReducedShape(x.shape(), ~axes, false));
  if (length == 1 && largest == 0 && !IsMatch(op.kind)) {
    TM_ASSIGN_OR_RETURN(const Value copy, builder.Copy(x, x.dtype()));
    return Values{builder.Filled(index.type, 0.0), {value.type, value.strides, copy.start}};
  }
  if (length == 0) {
    if (!IsMatch(op.kind)) {
      return Invalid("the axes of ", ToString(x.type), " hold 0 elements, expected at least 1");
    }
    return Values{builder.Filled(index.type, -1.0), builder.Filled(value.type, 0.0)};
  }
  if (index.empty()) return Values{index, value};

  const Dims output_strides = DenseStrides(ReducedShape(x.shape(), axes, true));
  const Axes<3> kept = Select(Zip(x.shape(), x.strides, output_strides, labels), ~axes);
  builder.Emit(KernelKind::kIndexReduce, {x.start}, {index.start, value.start}).index_reduce = {
      .kept = MergeAxes(SortedByStride(kept, IndexReducePlan::kInput)),
      .reduced = MergeAxes(Select(Zip(x.shape(), x.strides), axes)),
      .label = MergeAxes(Select(Zip(x.shape(), labels), axes)),
      .kind = op.kind,
      .input_type = x.dtype(),
      .index_type = op.index_dtype,
      .last_tie = op.last_tie,
      .skip_nan = op.skip_nan && IsFloat(x.dtype()),
      .match = match,
  };
  return Values{index, value};
}

Cost CostOf(const IndexReducePlan& plan, const Kernel& /*kernel*/) {
  return {Count(plan.kept) *
          (Count(plan.reduced) * ElementBytes(plan.input_type) + ElementBytes(plan.index_type))};
}

std::optional<Probe> ProbeOf(Tag<IndexReducePlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, IndexReduceOp{.axes = {1}}};
}

}  // namespace tensormill::plan
