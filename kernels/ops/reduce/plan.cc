// Reduce: splits the axes into kept and reduced loops, each in the order of the input's memory.
#include <limits>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

bool IsExtreme(ReduceKind kind) { return kind == ReduceKind::kMin || kind == ReduceKind::kMax; }
bool IsLogical(ReduceKind kind) { return kind == ReduceKind::kAny || kind == ReduceKind::kAll; }
bool IsLog(ReduceKind kind) {
  return kind == ReduceKind::kLogSum || kind == ReduceKind::kLogSumExp;
}

// As in numpy.
DType UsualType(ReduceKind kind, DType input, const Builder& builder) {
  if (IsFloat(input) || IsExtreme(kind)) return input;
  if (kind == ReduceKind::kMean || kind == ReduceKind::kL2) return builder.Widened(DType::kFloat64);
  return builder.Widened(IsUnsigned(input) ? DType::kUInt64 : DType::kInt64);
}

absl::StatusOr<DType> OutputType(const ReduceOp& op, DType input, const Builder& builder) {
  if (IsLog(op.kind) && !IsFloat(input)) {
    return Invalid("the input is ", DTypeName(input), ", expected a float type for a log op");
  }
  if (IsLogical(op.kind)) {
    if (op.dtype.value_or(DType::kBool) == DType::kBool) return DType::kBool;
    return Invalid("dtype is ", DTypeName(*op.dtype), ", expected bool for any and all");
  }
  const bool counts_bools = input == DType::kBool && !IsExtreme(op.kind);
  const DType output = op.dtype.value_or(UsualType(op.kind, input, builder));
  if (IsFloat(output)) return output;
  if (IsFloat(input)) {
    return Invalid("dtype is ", DTypeName(output), ", expected a float type for ", DTypeName(input),
                   " input");
  }
  if (!HoldsExactly(output, input) || (counts_bools && output == DType::kBool)) {
    return Invalid("dtype is ", DTypeName(output), ", expected a float type or an integer type ",
                   "that holds every ", DTypeName(input));
  }
  return output;
}

absl::StatusOr<Scalar> ResultOfNothing(ReduceKind kind, DType input, DType output) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (kind) {
    case ReduceKind::kProd:
    case ReduceKind::kAll:
      return Scalar(1.0);
    case ReduceKind::kMin:
      return IsFloat(input) ? Scalar(kInfinity) : Scalar(IntegerMax(input));
    case ReduceKind::kMax:
      return IsFloat(input) ? Scalar(-kInfinity) : Scalar(IntegerMin(input));
    case ReduceKind::kLogSum:
    case ReduceKind::kLogSumExp:
      return Scalar(-kInfinity);
    case ReduceKind::kMean:
      if (IsFloat(output)) return Scalar(std::numeric_limits<double>::quiet_NaN());
      return Invalid("the axes hold 0 elements, expected at least 1 for a mean as ",
                     DTypeName(output));
    default:
      return Scalar(0.0);
  }
}

// Whether reducing one element gives that element.
bool KeepsLoneElement(ReduceKind kind) {
  using enum ReduceKind;
  return kind == kSum || kind == kMean || kind == kProd || kind == kMin || kind == kMax;
}

}  // namespace

absl::StatusOr<Values> Plan(const ReduceOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const Value& x = inputs[0];
  TM_ASSIGN_OR_RETURN(const DType dtype, OutputType(op, x.dtype(), builder));
  TM_ASSIGN_OR_RETURN(AxisSet axes, CheckAxes(op.axes, x.rank(), "axes"));
  if (op.axes.empty() && !op.noop_with_empty_axes) axes.set();

  const TensorType type{dtype, ReducedShape(x.shape(), axes, op.keep_dims)};
  TM_RETURN_IF_ERROR(CheckType(type));
  const int64_t length = Product(ReducedShape(x.shape(), ~axes, false));
  if (length == 1 && KeepsLoneElement(op.kind) && !op.skip_nan && x.dtype() != DType::kBool) {
    TM_ASSIGN_OR_RETURN(const Value copy, builder.Copy(x, dtype));
    return Values{{type, DenseStrides(type.shape), copy.start}};
  }
  if (length == 0) {
    TM_ASSIGN_OR_RETURN(const Scalar result, ResultOfNothing(op.kind, x.dtype(), dtype));
    return Values{builder.Filled(type, result)};
  }

  // Min and max find their element in the input's type, and are cast afterwards.
  TM_ASSIGN_OR_RETURN(Value result,
                      builder.NewTensor({IsExtreme(op.kind) ? x.dtype() : dtype, type.shape}));
  if (!result.empty()) {
    // Order is free among the reduced elements, so every axis is walked forwards.
    Axes<1> reduced = Select(Zip(x.shape(), x.strides), axes);
    int64_t first = 0;
    for (Axis<1>& axis : reduced) {
      if (axis.strides[0] >= 0) continue;
      first += axis.strides[0] * (axis.size - 1);
      axis.strides[0] = -axis.strides[0];
    }
    const Dims output_strides = DenseStrides(ReducedShape(x.shape(), axes, true));
    const Axes<2> kept = Select(Zip(x.shape(), x.strides, output_strides), ~axes);
    const ReduceKind on_bools = op.kind == ReduceKind::kMin ? ReduceKind::kAll : ReduceKind::kAny;
    builder.Emit(KernelKind::kReduce, {x.Shifted(first)}, {result.start}).reduce = {
        .kept = MergeAxes(SortedByStride(kept, ReducePlan::kInput)),
        .reduced = MergeAxes(SortedByStride(reduced, 0)),
        .kind = IsExtreme(op.kind) && x.dtype() == DType::kBool ? on_bools : op.kind,
        .input_type = x.dtype(),
        .output_type = result.dtype(),
        .skip_nan = op.skip_nan && IsFloat(x.dtype()),
    };
  }
  TM_ASSIGN_OR_RETURN(result, builder.Dense(result, dtype));
  return Values{result};
}

Cost CostOf(const ReducePlan& plan, const Kernel& /*kernel*/) {
  return {
      .bytes = Count(plan.kept) * (Count(plan.reduced) * ElementBytes(plan.input_type) +
                                   ElementBytes(plan.output_type)),
      .weight = plan.kind == ReduceKind::kLogSumExp ? 4.0 : 1.0,
  };
}

std::optional<Probe> ProbeOf(Tag<ReducePlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, ReduceOp{.axes = {1}}};
}

}  // namespace tensormill::plan

namespace tensormill {

DType UnwidenedType(ReduceKind kind, DType input) {
  if (plan::IsLogical(kind)) return DType::kBool;
  return input == DType::kBool && !plan::IsExtreme(kind) ? DType::kInt64 : input;
}

}  // namespace tensormill
