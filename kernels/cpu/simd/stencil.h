// Combines several arrays, element by element, into one: a stencil's pass in either direction.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/ops/stencil/kernel.h"

namespace tensormill::cpu::simd {

// The arrays. Tap t starts at `first + t * pitch_bytes`, or with a list at `first + offsets[t]`.
struct StencilTaps {
  const char* at(int tap) const {
    return first + (offsets != nullptr ? offsets[tap] : tap * pitch_bytes);
  }

  const char* first;
  int64_t pitch_bytes;
  const int64_t* offsets;
  int count;
  const void* weights;  // for a sum, one for each tap
};

// `bias` plus the weighted sum. From uint8 it is a float32, and from a float type that type.
void SumTaps(DType type, const StencilTaps& taps, float bias, void* out, int64_t count);

// The largest or smallest, in one of the types that StencilPlan compares. NaN propagates.
void PickOfTaps(DType type, bool largest, const StencilTaps& taps, void* out, int64_t count);

// Divides a sum of bytes, to nearest and with halves up, by one multiplication and a shift.
struct ByteDivisor {
  // For 2 to 256, if 16 bits are enough to be exact for every such sum.
  static std::optional<ByteDivisor> For(int divisor);

  uint16_t half;
  uint16_t factor;
  int shift;
};

// Sums with uint16 weights: of bytes, and then of those sums.
void SumByteTaps(const StencilTaps& taps, uint16_t* out, int64_t count);
void AverageTaps(const StencilTaps& taps, ByteDivisor divisor, uint8_t* out, int64_t count);

}  // namespace tensormill::cpu::simd
