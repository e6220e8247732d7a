// Cuts a kernel along its outermost axis. A kind of kernel that slice.cc does not name is never
// cut.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/job.h"

namespace tensormill::gpu {

// From `begin` up to, but not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool Overlaps(const Range& other) const { return begin < other.end && other.begin < end; }
};

// The slices of a kernel write different elements, in any order, with the bits of the whole.
struct KernelSlice {
  Kernel kernel;
  int64_t axis_size;  // of the whole kernel
  // For each operand that is present, the bytes of its buffer that the slice stays within.
  Range in[kMaxKernelInputs];
  Range out[kMaxKernelOutputs];
};

// Takes `shares` out of `total` equal shares of the axis, whose size `total` must divide.
std::optional<KernelSlice> Slice(const Kernel& kernel, Range shares, int64_t total);

}  // namespace tensormill::gpu
