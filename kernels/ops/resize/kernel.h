// A Resize to the nearest element, as a back end receives it. kernels/core/plans.h has the
// contract. A bilinear one is a fused kernel's producer.
#pragma once

#include <cstdint>

#include "kernels/core/loop.h"
#include "kernels/core/portable.h"

namespace tensormill {

// in: planes. out: output, dense (planes, rows, columns).
// output[p, y, x] = planes[planes.Offset(0, p) + rows.Offset(y) + columns.Offset(x)]
struct ResizePlan {
  struct Side {
    static constexpr int kFractionBits = 40;

    TM_PORTABLE int Source(int element) const {
      return static_cast<int>((start + element * step) >> kFractionBits);
    }
    TM_PORTABLE int64_t Offset(int element) const { return Source(element) * stride; }

    int size;
    int64_t start;  // in fixed point, as `step` is
    int64_t step;
    int64_t stride;
  };

  Loop<1> planes;
  Side rows;
  Side columns;
  int element_bytes;
};

}  // namespace tensormill
