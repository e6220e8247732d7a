// The kernel of Blur and Morphology, as a back end receives it. kernels/core/plans.h has the
// contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

// Combines a rectangle of pixels around each: first down its columns, then along the row of those.
// in: x, whose rows are dense; for kSum the weights, of `compute_type`; with a `divisor`, the same
// weights as whole numbers, in uint16. out: the result, dense.
struct StencilPlan {
  enum class Kind : uint8_t { kSum, kMax, kMin };

  static constexpr int kMaxTaps = 4095;
  static constexpr int kMaxSpan = 4096;  // of `across.taps * channels`

  // The window on one axis. That of place i starts at i - before.
  struct Window {
    int taps = 1;
    int before = 0;
    int first_weight = 0;  // weight 0 is always 1
  };

  // The place that stands for `i` on an axis of `size`. A sum mirrors, with the edge not repeated.
  // The others repeat the edge, which adds nothing to a window that holds it already.
  TM_PORTABLE int64_t Inside(int64_t i, int64_t size) const {
    if (i >= 0 && i < size) return i;
    if (kind != Kind::kSum || size == 1) return i < 0 ? 0 : size - 1;
    const int64_t period = 2 * (size - 1);
    int64_t phase = i < 0 ? -i : i;
    if (phase > period) phase %= period;  // rare, and slow
    return phase < size ? phase : period - phase;
  }

  TM_PORTABLE int64_t RowLength() const { return width * channels; }
  TM_PORTABLE int64_t Count() const { return planes.Count() * height * RowLength(); }

  // A uint8 result's halves round up, as OpenCV's do: it is this much more, truncated.
  TM_PORTABLE float Bias() const {
    return kind == Kind::kSum && output_type == DType::kUInt8 ? 0.5F : 0.0F;
  }

  // The same work as two plans with no window across. The second reads the first's result.
  StencilPlan FirstPass() const {
    StencilPlan pass = *this;
    pass.width = RowLength();
    pass.channels = 1;
    pass.across = {};
    pass.output_type = compute_type;
    pass.divisor = 0;
    return pass;
  }
  StencilPlan SecondPass() const {
    StencilPlan pass = FirstPass();
    pass.planes = {1, {planes.Count() * height}, {{RowLength()}}};
    pass.height = width;
    pass.width = pass.row_stride = channels;
    pass.down = across;
    pass.input_type = compute_type;
    pass.output_type = output_type;
    return pass;
  }

  Loop<1> planes;
  int64_t height;
  int64_t width;
  int64_t channels;  // 1 if `across` has one tap
  int64_t row_stride;
  Window down;
  Window across;
  Kind kind;
  // A sum is computed in float32, from that or uint8, or else in float64. The others compare in
  // their input's type: uint8, int64, uint64, float32 or float64.
  DType input_type;
  DType compute_type;
  DType output_type;  // any; the cast rounds to nearest and saturates
  // For a sum from uint8 to uint8, the total of its whole weights if that is 2 to 256, or else 0.
  int divisor;
};

}  // namespace tensormill
