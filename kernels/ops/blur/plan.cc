// Blur: a stencil that sums, with OpenCV's weights.
#include "kernels/ops/stencil/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

// One axis's weights, before they are divided by their total.
struct Profile {
  double Total() const { return std::accumulate(weights.begin(), weights.end(), 0.0); }

  std::vector<double> weights;
  bool whole = true;
};

Profile GaussianProfile(int64_t taps, double sigma) {
  if (taps == 1) return {{1}};
  if (sigma == 0) {
    if (taps == 3) return {{1, 2, 1}};
    if (taps == 5) return {{1, 4, 6, 4, 1}};
    if (taps == 7) return {{2, 7, 14, 18, 14, 7, 2}};
    if (taps == 9) return {{4, 13, 30, 51, 60, 51, 30, 13, 4}};
    sigma = 0.15 * static_cast<double>(taps) + 0.35;
  }
  // Too small to matter. A weight of zero would turn an infinity into NaN.
  constexpr double kLeastWeight = 0x1p-60;
  Profile profile{.whole = false};
  for (int64_t offset = -taps / 2; offset <= taps / 2; ++offset) {
    const double distance = static_cast<double>(offset) / sigma;
    profile.weights.push_back(std::max(std::exp(-distance * distance / 2), kLeastWeight));
  }
  return profile;
}

// The window's height and width.
absl::StatusOr<std::pair<int64_t, int64_t>> BlurWindow(const BlurOp& op, DType input) {
  const bool gaussian = op.kind == BlurOp::Kind::kGaussian;
  if (!gaussian && op.sigma != 0) return Invalid("sigma is ", op.sigma, ", expected 0 with BOX");
  if (!(op.sigma >= 0) || std::isinf(op.sigma)) {
    return Invalid("sigma is ", op.sigma, ", expected a finite number, 0 or more");
  }
  if (op.height == 0 && op.width == 0 && op.sigma > 0) {
    const double side = std::rint(op.sigma * (input == DType::kUInt8 ? 6 : 8) + 1);
    if (side > StencilPlan::kMaxTaps) {
      return Invalid("sigma is ", op.sigma, ", which takes a window of ", side,
                     ", expected at most ", StencilPlan::kMaxTaps);
    }
    const int64_t odd = static_cast<int64_t>(side) | 1;
    return std::pair(odd, odd);
  }
  TM_RETURN_IF_ERROR(CheckWindow(op.height, op.width));
  if (gaussian && (op.height % 2 == 0 || op.width % 2 == 0)) {
    return Invalid("the window is ", op.height, " by ", op.width,
                   ", expected odd sides with GAUSSIAN");
  }
  return std::pair(op.height, op.width);
}

}  // namespace

absl::StatusOr<Values> Plan(const BlurOp& op, Inputs inputs, Builder& builder) {
  using enum DType;
  TM_ASSIGN_OR_RETURN(const int row_axis, RowAxis(inputs, op.channels_last));
  const DType input = inputs[0].dtype();
  TM_ASSIGN_OR_RETURN(const auto window, BlurWindow(op, input));
  const DType output = op.dtype.value_or(input == kBool ? kFloat32 : input);
  if (output == kBool) return Invalid("dtype is bool, expected a number type");

  const bool narrow = HoldsExactly(kFloat32, input) && HoldsExactly(kFloat32, output);
  const DType compute = narrow ? kFloat32 : kFloat64;
  StencilPlan plan{.kind = StencilPlan::Kind::kSum,
                   .input_type = narrow && HoldsExactly(kUInt8, input) ? kUInt8 : compute,
                   .compute_type = compute,
                   .output_type = output};
  std::vector<double> real = {1};
  Profile both{{1}};
  double divisor = 1;
  const auto add_axis = [&](int64_t taps) {
    const Profile profile = op.kind == BlurOp::Kind::kGaussian
                                ? GaussianProfile(taps, op.sigma)
                                : Profile{std::vector<double>(taps, 1)};
    const StencilPlan::Window added{static_cast<int>(taps), static_cast<int>(taps / 2),
                                    static_cast<int>(real.size())};
    const double total = profile.Total();
    for (const double weight : profile.weights) {
      real.push_back(weight / total);
      both.weights.push_back(weight);
    }
    both.whole &= profile.whole;
    divisor *= total;
    return added;
  };
  plan.down = add_axis(window.first);
  plan.across = add_axis(window.second);

  StencilWeights weights{builder.Constant(compute, real).start};
  if (plan.input_type == kUInt8 && output == kUInt8 && both.whole && divisor > 1 &&
      divisor <= 256) {
    plan.divisor = static_cast<int>(divisor);
    weights.whole = builder.Constant(kUInt16, both.weights).start;
  }
  return EmitStencil(plan, inputs[0], row_axis, weights, builder);
}

}  // namespace tensormill::plan
