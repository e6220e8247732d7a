// The two passes of a separable filter. Each makes kConvolvedLanes weighted sums at a time, of
// values that lie side by side, so the pass along rows works on a transposed block.
#pragma once

#include <cstdint>

namespace tensormill::cpu::simd {

inline constexpr int kConvolvedLanes = 32;

// The lines [first, end) of a source, rows or columns, that make one line of the result.
struct Convolved {
  int first;
  int end;
  const float* weights;  // from `first` on
};

// Lines [first, end) of the source, `stride` elements apart.
template <typename T>
struct Lines {
  const T* data;
  int stride;
  int first;
  int end;
};

// Each of these adds the part of a sum that lies in `source`, which must not be empty. Parts come
// in order: the first overwrites the sum, and the last clamps it to [0, 255].

// For `count` lines of kConvolvedLanes elements.
void ConvolveBytes(const Lines<uint8_t>& source, const Convolved* lines, int count, float* sums);
// For one line of `length` elements, rounded up to a multiple of kConvolvedLanes.
void ConvolveFloats(const Lines<float>& source, const Convolved& line, int length, float* sums);

}  // namespace tensormill::cpu::simd
