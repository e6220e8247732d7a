// Matrix products that read their factors in place, for when one has so few lines that packing the
// other would cost more than the arithmetic. A sum's bits do not depend on where it lies.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

// Strides are in elements.
struct Lines {
  const void* data;
  int64_t count;
  int64_t line_stride;
  int64_t depth_stride;
};

// sums[i * pitch + j] is set to the dot product of line i of `a` and line j of `b`, or with
// `accumulate` is raised by it. Everything is of one type.
struct Product {
  DType type;
  Lines a;
  Lines b;
  int64_t depth;
  void* sums;
  int64_t pitch;
  bool accumulate;
};

// With vectors along the depth, which is at least kMinDotDepth and dense in both factors.
// For float32 and float64.
inline constexpr int64_t kMinDotDepth = 16;
void MultiplyByDots(const Product& product);

// With vectors across the lines of b, whose line_stride is 1. For float32 and float64.
void MultiplyByRows(const Product& product);

// For any strides, and for uint64 too.
void MultiplyPlainly(const Product& product);

}  // namespace tensormill::cpu::simd
