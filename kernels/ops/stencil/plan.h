// What the planners of Blur and Morphology share.
#pragma once

#include <cstdint>

#include "kernels/plan/ops.h"

namespace tensormill::plan {

// The axis of the pictures' rows. Refuses anything but one input that has the pictures' axes.
absl::StatusOr<int> RowAxis(Inputs inputs, bool channels_last);

// Refuses a window that has a side outside [1, StencilPlan::kMaxTaps].
absl::Status CheckWindow(int64_t height, int64_t width);

struct StencilWeights {
  Operand real;
  Operand whole;
};

// `plan` has its kind, windows, types and divisor, and gets the rest from `x`. The result has the
// shape of `x`.
absl::StatusOr<Values> EmitStencil(StencilPlan plan, Value x, int row_axis,
                                   const StencilWeights& weights, Builder& builder);

}  // namespace tensormill::plan
