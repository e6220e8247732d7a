// Concat: one kernel joins a few dense inputs of the result's type. Otherwise a Reorder kernel
// casts each input into its part of the result.
#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

absl::StatusOr<DType> JoinedType(Inputs inputs) {
  std::vector<DType> types;
  for (const Value& input : inputs) types.push_back(input.dtype());
  // Floats go first: float16 holds both int8 and uint8, but not the int16 that those two meet in.
  std::stable_partition(types.begin(), types.end(), IsFloat);
  DType joined = types.front();
  for (const DType type : types) {
    const std::optional<DType> common = CommonType(joined, type);
    if (!common && !IsFloat(joined)) {
      const DType other = *std::find_if(types.begin(), types.end(), IsSigned);
      return Invalid("the inputs include uint64 and ", DTypeName(other),
                     ", expected types that one type holds exactly: set dtype");
    }
    joined = common.value_or(DType::kFloat64);
  }
  return joined;
}

absl::StatusOr<Dims> JoinedShape(Inputs inputs, int axis) {
  Dims shape = inputs[0].shape();
  int64_t total = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& given = inputs[i].shape();
    if (given.size() == shape.size()) shape[axis] = given[axis];
    if (given != shape) {
      return Invalid("input ", i, " has shape ", ToString(given), ", expected the first input's ",
                     ToString(inputs[0].shape()), " on every axis but ", axis);
    }
    if (__builtin_add_overflow(total, given[axis], &total)) {
      return Invalid("the sizes on axis ", axis, " overflow, expected a sum under 2^63");
    }
  }
  shape[axis] = total;
  return shape;
}

// Says whether it could.
bool JoinAtOnce(Inputs inputs, int axis, const Value& result, Builder& builder) {
  if (result.empty()) return false;
  ConcatPlan plan{.rows = Product(Part(result.shape(), 0, axis))};
  Operand parts[ConcatPlan::kMaxParts];
  for (const Value& input : inputs) {
    if (input.empty()) continue;
    if (plan.parts == ConcatPlan::kMaxParts || input.dtype() != result.dtype() ||
        !IsDense(input.shape(), input.strides)) {
      return false;
    }
    parts[plan.parts] = input.start;
    plan.part_bytes[plan.parts++] = input.type.bytes() / plan.rows;
  }
  builder.Emit(KernelKind::kConcat, parts, {result.start}).concat = plan;
  return true;
}

}  // namespace

absl::StatusOr<Values> Plan(const ConcatOp& op, Inputs inputs, Builder& builder) {
  if (inputs.empty()) return Invalid("got 0 inputs, expected 1 or more");
  TM_ASSIGN_OR_RETURN(const int axis, CheckAxis(op.axis, inputs[0].rank(), "axis"));
  TM_ASSIGN_OR_RETURN(const Dims shape, JoinedShape(inputs, axis));
  TM_ASSIGN_OR_RETURN(const DType dtype, op.dtype ? *op.dtype : JoinedType(inputs));
  if (inputs.size() == 1 && inputs[0].dtype() == dtype) return Values{inputs[0]};

  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, shape}));
  if (JoinAtOnce(inputs, axis, result, builder)) return Values{result};
  const Dims no_channels(shape.size(), 0);
  int64_t position = 0;
  for (const Value& input : inputs) {
    if (input.empty()) continue;
    const Operand part = result.Shifted(position * result.strides[axis]);
    builder.Emit(KernelKind::kReorder, {input.start}, {part}).reorder = {
        .loop = MergeAxes(Zip(input.shape(), input.strides, result.strides, no_channels)),
        .source_type = input.dtype(),
        .destination_type = dtype,
        .compute_type = DType::kFloat32,
        .arithmetic = ReorderPlan::Arithmetic::kCast,
    };
    position += input.shape()[axis];
  }
  return Values{result};
}

Cost CostOf(const ConcatPlan& plan, const Kernel& /*kernel*/) {
  return {2 * static_cast<double>(plan.rows * plan.RowBytes())};
}

std::optional<Probe> ProbeOf(Tag<ConcatPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes / 2), Probe::Matrix(bytes / 2)}, ConcatOp{.axis = 1}};
}

}  // namespace tensormill::plan
