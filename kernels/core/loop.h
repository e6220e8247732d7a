// A nest of loops that walks several tensors at once: all that a kernel knows of shapes.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

inline constexpr int kMaxRank = 8;

// Outermost axis first. In a plan, rank is at least 1, no size is 0, a size is 1 only if it is the
// only one, and neighbours that every tensor walks evenly are merged.
template <int kTensors>
struct Loop {
  int rank;
  int64_t sizes[kMaxRank];
  int64_t strides[kTensors][kMaxRank];  // in elements; zero and negative ones occur

  TM_PORTABLE int64_t Count() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    return count;
  }

  TM_PORTABLE int64_t InnerSize() const { return sizes[rank - 1]; }
  TM_PORTABLE int64_t InnerStride(int tensor) const { return strides[tensor][rank - 1]; }

  // Where `tensor` is at the loop's `position`-th step.
  TM_PORTABLE int64_t Offset(int tensor, int64_t position) const {
    int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      offset += position % sizes[axis] * strides[tensor][axis];
      position /= sizes[axis];
    }
    return offset + position * strides[tensor][0];
  }
};

}  // namespace tensormill
