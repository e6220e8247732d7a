// Positions to offsets without division, which GPUs do slowly.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "kernels/core/loop.h"
#include "kernels/core/wide_integer.h"
#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

// Divides by multiplying with a reciprocal that is rounded up. That is exact for every dividend
// whose top bit is clear.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value), shift_(BitsFor(value)) {
    const auto reciprocal = static_cast<uint64_t>((UInt128{1} << (63 + shift_)) / value);
    wide_ = reciprocal + 1;
    narrow_ = static_cast<uint32_t>(reciprocal >> 32) + 1;
  }

  TM_PORTABLE int64_t value() const { return value_; }

  // The 32-bit form also needs a divisor below 2^31.
  TM_DEVICE int32_t Divide(int32_t n) const {
    return static_cast<int32_t>(MultiplyHigh(static_cast<uint32_t>(n) * 2, narrow_) >> shift_);
  }
  TM_DEVICE int64_t Divide(int64_t n) const {
    return static_cast<int64_t>(MultiplyHigh(static_cast<uint64_t>(n) * 2, wide_) >> shift_);
  }

  // Returns the remainder and leaves the quotient in `n`.
  template <typename Int>
  TM_DEVICE Int Split(Int& n) const {
    const Int whole = n;
    n = Divide(whole);
    return whole - n * static_cast<Int>(value_);
  }

 private:
  int64_t value_;
  uint64_t wide_;
  uint32_t narrow_;
  int shift_;
};

// From one tensor's lowest offset in a loop to its highest.
template <int kTensors>
int64_t SpanOf(const Loop<kTensors>& loop, int tensor) {
  int64_t reach = 0;
  for (int axis = 0; axis < loop.rank; ++axis) {
    reach += std::abs(loop.strides[tensor][axis]) * (loop.sizes[axis] - 1);
  }
  return reach;
}

// One tensor's way through a Loop. It merges the axes that only other tensors kept apart, and
// works in 32 bits where everything fits.
template <int kAxes>
class BasicWalk {
 public:
  BasicWalk() = default;
  template <int kTensors>
  BasicWalk(const Loop<kTensors>& loop, int tensor) : rank_(0), sizes_{}, strides_{} {
    int64_t sizes[kMaxRank] = {1};
    for (int axis = loop.rank - 1; axis >= 0; --axis) {
      const int64_t stride = loop.strides[tensor][axis];
      if (loop.sizes[axis] == 1) continue;
      if (rank_ > 0 && stride == strides_[rank_ - 1] * sizes[rank_ - 1]) {
        sizes[rank_ - 1] *= loop.sizes[axis];
      } else {
        sizes[rank_] = loop.sizes[axis];
        strides_[rank_++] = stride;
      }
    }
    if (rank_ == 0) rank_ = 1;
    for (int axis = 0; axis < rank_ - 1; ++axis) sizes_[axis] = Divisor(sizes[axis]);
    outer_stride_ = strides_[rank_ - 1];
    narrow_ = SpanOf(loop, tensor) <= INT32_MAX && loop.Count() <= INT32_MAX;
  }

  static BasicWalk Dense(int64_t count) { return BasicWalk(Loop<1>{1, {count}, {{1}}}, 0); }

  // Whether positions and offsets fit in 32 bits.
  bool narrow() const { return narrow_; }
  TM_PORTABLE int rank() const { return rank_; }
  TM_PORTABLE int64_t inner_stride() const { return strides_[0]; }
  TM_PORTABLE bool IsConstant() const { return rank_ == 1 && strides_[0] == 0; }
  bool IsDense() const { return rank_ == 1 && strides_[0] == 1; }

  // Whether no run of `lanes` positions from a multiple of `lanes` leaves the innermost axis.
  bool KeepsRuns(int lanes) const { return rank_ == 1 || sizes_[0].value() % lanes == 0; }
  // Whether every offset at which an outer axis starts the innermost is a multiple of `lanes`.
  bool OuterStridesAlign(int lanes) const {
    for (int axis = 1; axis < rank_; ++axis) {
      if (strides_[axis] % lanes != 0) return false;
    }
    return true;
  }
  // Whether those runs are also adjacent elements, at offsets that are multiples of `lanes`.
  bool IsPacked(int lanes) const {
    return strides_[0] == 1 && KeepsRuns(lanes) && OuterStridesAlign(lanes);
  }

  // Whether those runs are each one element, again and again.
  bool IsUniform(int lanes) const { return strides_[0] == 0 && KeepsRuns(lanes); }

  // The offsets of `first`, `first + step` and so on. Positions past the end give arbitrary ones.
  template <int kCount>
  TM_DEVICE void Offsets(int64_t first, int64_t step, int64_t (&offsets)[kCount]) const {
    if (narrow_) return Compute<int32_t, uint32_t>(first, step, offsets);
    // One at a time, through the last element, or this rare case would set the kernel's size.
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) offsets[i] = 0;
    TM_NO_UNROLL
    for (int done = 0; done < kCount; ++done) {
      int64_t next[1];
      Compute<int64_t, uint64_t>(first + int64_t{done} * step, 0, next);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i)
        offsets[i] = i + 1 < kCount ? offsets[(i + 1) % kCount] : next[0];
    }
  }

  TM_DEVICE int64_t Offset(int64_t position) const {
    int64_t offset[1];
    Offsets(position, 0, offset);
    return offset[0];
  }

  // The offsets of any positions. Int is int64_t, or if the walk is narrow int32_t. Sums are
  // unsigned, so that those of positions past the end may wrap.
  template <typename Int, int kCount>
  TM_DEVICE void OffsetsAt(const Int (&positions)[kCount], Int (&offsets)[kCount]) const {
    using Unsigned = std::make_unsigned_t<Int>;
    Unsigned rest[kCount];
    Unsigned sums[kCount];
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rest[i] = positions[i];
      sums[i] = 0;
    }
    TM_NO_UNROLL
    for (int axis = 0; axis < rank_ - 1; ++axis) {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const Unsigned quotient = sizes_[axis].Divide(static_cast<Int>(rest[i]));
        sums[i] += (rest[i] - quotient * static_cast<Unsigned>(sizes_[axis].value())) *
                   static_cast<Unsigned>(strides_[axis]);
        rest[i] = quotient;
      }
    }
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      offsets[i] = static_cast<Int>(sums[i] + rest[i] * static_cast<Unsigned>(outer_stride_));
    }
  }

 private:
  template <typename Int, typename Unsigned, int kCount>
  TM_DEVICE void Compute(int64_t first, int64_t step, int64_t (&offsets)[kCount]) const {
    Int places[kCount];
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      places[i] = static_cast<Int>(static_cast<Unsigned>(first) + i * static_cast<Unsigned>(step));
    }
    OffsetsAt(places, places);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) offsets[i] = places[i];
  }

  int rank_;
  bool narrow_;
  int64_t outer_stride_;
  Divisor sizes_[kAxes - 1];  // innermost first
  int64_t strides_[kAxes];
};

using Walk = BasicWalk<kMaxRank>;

}  // namespace tensormill::gpu
