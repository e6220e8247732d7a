// Stencil: the axes before a picture's merge into a loop over planes.
#include "kernels/ops/stencil/plan.h"

#include <optional>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"

namespace tensormill::plan {

absl::StatusOr<int> RowAxis(Inputs inputs, bool channels_last) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const int axis = inputs[0].rank() - (channels_last ? 3 : 2);
  if (axis >= 0) return axis;
  return Invalid("x is ", ToString(inputs[0].type), ", expected a shape that ends in ",
                 channels_last ? "height, width and channels" : "height and width");
}

absl::Status CheckWindow(int64_t height, int64_t width) {
  const auto fits = [](int64_t side) { return side >= 1 && side <= StencilPlan::kMaxTaps; };
  if (fits(height) && fits(width)) return absl::OkStatus();
  return Invalid("the window is ", height, " by ", width, ", expected sides from 1 to ",
                 StencilPlan::kMaxTaps);
}

absl::StatusOr<Values> EmitStencil(StencilPlan plan, Value x, int row_axis,
                                   const StencilWeights& weights, Builder& builder) {
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({plan.output_type, x.shape()}));
  if (result.empty()) return Values{result};
  TM_RETURN_IF_ERROR(CheckType({plan.compute_type, x.shape()}));

  const Dims row = Part(x.shape(), row_axis + 1, x.rank());
  const bool as_bytes = x.dtype() == DType::kBool && plan.kind != StencilPlan::Kind::kSum;
  if ((x.dtype() != plan.input_type && !as_bytes) ||
      !IsDense(row, Part(x.strides, row_axis + 1, x.rank()))) {
    TM_ASSIGN_OR_RETURN(x, builder.Copy(x, plan.input_type));
  }
  plan.planes = MergeAxes(Zip(Part(x.shape(), 0, row_axis), x.strides));
  plan.height = x.shape()[row_axis];
  plan.row_stride = x.strides[row_axis];
  plan.width = plan.across.taps == 1 ? Product(row) : row[0];
  plan.channels = Product(row) / plan.width;

  const auto emit = [&](const StencilPlan& pass, const Value& from, const Value& to) {
    const Operand whole = pass.divisor != 0 ? weights.whole : Operand();
    builder.Emit(KernelKind::kStencil, {from.start, weights.real, whole}, {to.start}).stencil =
        pass;
  };
  if (plan.channels <= StencilPlan::kMaxSpan / plan.across.taps) {
    emit(plan, x, result);
    return Values{result};
  }
  TM_ASSIGN_OR_RETURN(const Value columns, builder.NewTensor({plan.compute_type, x.shape()}));
  emit(plan.FirstPass(), x, columns);
  emit(plan.SecondPass(), columns, result);
  return Values{result};
}

Cost CostOf(const StencilPlan& plan, const Kernel& /*kernel*/) {
  constexpr double kTapsPerByte = 8;  // a tap reads the cache, and not memory
  constexpr int64_t kShortestVectorRow = 32;
  const double lane_bytes = plan.divisor != 0 ? 2 : ElementBytes(plan.compute_type);
  const double taps = plan.down.taps + plan.across.taps;
  Cost cost{
      .bytes = static_cast<double>(plan.Count()) *
               (ElementBytes(plan.input_type) + ElementBytes(plan.output_type) +
                lane_bytes * taps / kTapsPerByte),
      .weight = plan.RowLength() < kShortestVectorRow ? 8.0 : 1.0,
  };
  cost.too_long_for_gpu = cost.effort() > Cost::kLongestOnGpu;
  return cost;
}

std::optional<Probe> ProbeOf(Tag<StencilPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)},
               BlurOp{.kind = BlurOp::Kind::kGaussian, .height = 5, .width = 5}};
}

}  // namespace tensormill::plan
