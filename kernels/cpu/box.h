// Strided copies of a block of elements: how every kernel gets data into and out of dense tiles.
#pragma once

#include <cstdint>

#include "kernels/core/loop.h"
#include "kernels/cpu/simd/move.h"

namespace tensormill::cpu {

class Box {
 public:
  explicit Box(int64_t element_bytes) : element_bytes_(element_bytes) {}

  // Axes may come in any order. Strides are in elements, and `to` is positive.
  void Add(int64_t size, int64_t from, int64_t to);

  // Picks a transposition, a shuffle, a fill or runs of bytes. It may read between the box's
  // elements, but not before the first or after the last, and it writes nothing but them.
  void Copy(const void* source, void* destination,
            simd::Stores stores = simd::Stores::kCached) const;

 private:
  int64_t element_bytes_;
  int rank_ = 0;
  simd::Axis axes_[kMaxRank + 1];  // by destination stride, smallest first
};

}  // namespace tensormill::cpu
