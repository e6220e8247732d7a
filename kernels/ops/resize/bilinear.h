// Resize as a fused kernel's producer. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/portable.h"

namespace tensormill {

// in: planes, dense; taps. Both have `output_type`, which is float32 or float64.
// An element of the result lies `weight` of the way from a source element, `first`, to the next.
// The taps are four arrays, end to end: each column's first, each column's weight, and the same for
// the rows. Rows are resized first, and then blended.
struct BilinearPlan {
  TM_PORTABLE int64_t Rows() const { return planes * height; }
  TM_PORTABLE int64_t RowLength() const { return width; }

  int64_t planes;
  int source_height;
  int source_width;
  int height;
  int width;
  DType output_type;
};

// With no weight there may be no next element, and an infinite one must not make a NaN.
template <typename Real>
TM_PORTABLE Real Blend(Real first, Real next, Real weight) {
  return weight == 0 ? first : first * (1 - weight) + next * weight;
}

}  // namespace tensormill
