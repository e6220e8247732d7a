// Components as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

namespace tensormill {

// in: masks, dense, of one byte an element. out: boxes, areas, count, dense; any may be absent.
// A mask has under 2^31 elements.
struct ComponentsPlan {
  int64_t InputBytes(int /*input*/) const { return masks * height * width; }
  int64_t OutputBytes(int output) const {
    return masks * (output == 0 ? 16 * max_total : output == 1 ? 4 * max_total : 8);
  }

  int64_t masks;
  int64_t max_total;
  int64_t min_area;
  int32_t height;
  int32_t width;
  bool joins_corners;
};

}  // namespace tensormill
