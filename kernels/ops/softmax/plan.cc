// Softmax: every axis but one becomes a loop over lines.
#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const SoftmaxOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const Value& x = inputs[0];
  if (!IsFloat(x.dtype())) {
    return Invalid("the input is ", DTypeName(x.dtype()), ", expected a float type: cast it first");
  }
  const DType dtype = op.dtype.value_or(x.dtype());
  if (!IsFloat(dtype)) return Invalid("dtype is ", DTypeName(dtype), ", expected a float type");
  TM_ASSIGN_OR_RETURN(const int axis, CheckAxis(op.axis, x.rank(), "axis"));

  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, x.shape()}));
  if (!result.empty()) {
    const bool wide = x.dtype() == DType::kFloat64 || dtype == DType::kFloat64;
    builder.Emit(KernelKind::kSoftmax, {x.start}, {result.start}).softmax = {
        .lines = MergeAxes(Select(Zip(x.shape(), x.strides, result.strides), ~AxisSet().set(axis))),
        .length = x.shape()[axis],
        .input_stride = x.strides[axis],
        .output_stride = result.strides[axis],
        .input_type = x.dtype(),
        .compute_type = wide ? DType::kFloat64 : DType::kFloat32,
        .output_type = dtype,
        .log = op.log,
    };
  }
  return Values{result};
}

// The exponentials take the time, and they are as many for float16 as for float32.
Cost CostOf(const SoftmaxPlan& plan, const Kernel& /*kernel*/) {
  const double moved = ElementBytes(plan.input_type) + ElementBytes(plan.output_type);
  const double as_slow_as = plan.compute_type == DType::kFloat64 ? 24 : 8;
  return {.bytes = Count(plan.lines) * static_cast<double>(plan.length) * moved,
          .weight = as_slow_as / moved};
}

std::optional<Probe> ProbeOf(Tag<SoftmaxPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, SoftmaxOp{}, /*tolerance=*/4e-5};
}

}  // namespace tensormill::plan
