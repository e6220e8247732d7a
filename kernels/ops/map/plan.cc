// Map: broadcasts both inputs with zero strides, and picks the type that the op is computed in.
#include "kernels/core/status_macros.h"
#include "kernels/ops/fused/writer.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

absl::StatusOr<DType> MeetingType(const MapOp& op, DType a, DType b) {
  if (const std::optional<DType> common = CommonType(a, b)) return *common;
  // As in numpy, unless whole numbers would be compared or returned after rounding.
  const bool exact = IsComparison(op.kind) ? ElementBytes(a) == ElementBytes(b)
                                           : !IsFloat(op.dtype.value_or(DType::kFloat64));
  if (IsFloat(a) || IsFloat(b) || !exact) return DType::kFloat64;
  return Invalid("the inputs are ", DTypeName(a), " and ", DTypeName(b),
                 ", expected types that one type holds exactly: cast one of them first");
}

DType ComputeType(MapKind kind, DType common, DType output) {
  const DType result = IsComparison(kind) ? DType::kBool : output;
  if (IsFloat(common) || IsFloat(result)) {
    return HoldsExactly(DType::kFloat32, common) && result != DType::kFloat64 ? DType::kFloat32
                                                                              : DType::kFloat64;
  }
  return common == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
}

// Among bools, these are the smaller, the larger, and inequality.
absl::StatusOr<Values> PlanLogical(const MapOp& op, Inputs inputs, Builder& builder) {
  Values truths(inputs.begin(), inputs.end());
  for (Value& truth : truths) {
    if (truth.dtype() == DType::kBool) continue;
    TM_ASSIGN_OR_RETURN(truth, builder.Copy(truth, DType::kBool));
  }
  const MapKind kind = op.kind == MapKind::kAnd  ? MapKind::kMin
                       : op.kind == MapKind::kOr ? MapKind::kMax
                                                 : MapKind::kNotEqual;
  return Plan(MapOp{kind, op.dtype}, truths, builder);
}

}  // namespace

absl::StatusOr<Values> Plan(const MapOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 2, "a, b"));
  if (op.kind == MapKind::kAnd || op.kind == MapKind::kOr || op.kind == MapKind::kXor) {
    return PlanLogical(op, inputs, builder);
  }
  const Value& a = inputs[0];
  const Value& b = inputs[1];
  TM_ASSIGN_OR_RETURN(const DType common, MeetingType(op, a.dtype(), b.dtype()));
  const Dims shape = WidestShape(a.shape(), b.shape());
  const std::optional<Dims> a_strides = BroadcastStrides(a.shape(), a.strides, shape);
  const std::optional<Dims> b_strides = BroadcastStrides(b.shape(), b.strides, shape);
  if (!a_strides || !b_strides) {
    return Invalid("the inputs have shapes ", ToString(a.shape()), " and ", ToString(b.shape()),
                   ", expected shapes that broadcast");
  }

  DType usual = IsComparison(op.kind) ? DType::kBool : common;
  if (op.kind == MapKind::kDivide && !IsFloat(common)) usual = builder.Widened(FloatFor(common));
  const DType dtype = op.dtype.value_or(usual);
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, shape}));
  if (result.empty()) return Values{result};
  const DType compute = ComputeType(op.kind, common, dtype);
  if (op.kind == MapKind::kPow) {
    FormulaWriter writer(result.type.count());
    TM_ASSIGN_OR_RETURN(const int base, writer.Leaf(a, shape, builder));
    TM_ASSIGN_OR_RETURN(const int exponent, writer.Leaf(b, shape, builder));
    writer.Map(op.kind, base, exponent, compute, dtype);
    writer.Emit(result, builder);
  } else {
    builder.Emit(KernelKind::kMap, {a.start, b.start}, {result.start}).map = {
        .loop = MergeAxes(Zip(shape, *a_strides, *b_strides)),
        .kind = op.kind,
        .a_type = a.dtype(),
        .b_type = b.dtype(),
        .compute_type = compute,
        .output_type = dtype,
    };
  }
  return Values{result};
}

Cost CostOf(const MapPlan& plan, const Kernel& /*kernel*/) {
  return {Count(plan.loop) *
          (ElementBytes(plan.a_type) + ElementBytes(plan.b_type) + ElementBytes(plan.output_type))};
}

std::optional<Probe> ProbeOf(Tag<MapPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes), Probe::Matrix(bytes)}, MapOp{}};
}

}  // namespace tensormill::plan
