// Elementwise arithmetic on dense arrays. An output may be an input of the same type.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kernels/core/dtype.h"
#include "kernels/ops/map/kernel.h"
#include "kernels/ops/reorder/kernel.h"

namespace tensormill::cpu::simd {

// For uint8, uint64, the signed integers, float32 and float64. Integers wrap, and comparisons
// give bools. float16 and bfloat16 have the four basic operations.
void Map(MapKind kind, DType type, const void* a, const void* b, void* out, int64_t count);

// The narrowest of those types that gives the same result as `compute`.
inline DType MapLanes(MapKind kind, DType a, DType b, DType compute, DType output) {
  const bool basic = kind == MapKind::kAdd || kind == MapKind::kSubtract ||
                     kind == MapKind::kMultiply || kind == MapKind::kDivide;
  if (basic && IsFloat(output) && ElementBytes(output) == 2 && a == output && b == output) return a;
  if (IsFloat(compute)) return compute;
  // A result that wraps in the lanes is still right if the output wraps too, and is no wider.
  const bool wraps = !IsComparison(kind) && kind != MapKind::kMin && kind != MapKind::kMax;
  for (const DType lane : {DType::kUInt8, DType::kInt16, DType::kInt32}) {
    if (!HoldsExactly(lane, a) || !HoldsExactly(lane, b)) continue;
    if (!wraps || (IsInteger(output) && ElementBytes(output) <= ElementBytes(lane))) return lane;
  }
  return compute;
}

// Takes a's element where the condition's byte is not zero, and else b's.
void Choose(int element_bytes, const void* conditions, const void* a, const void* b, void* out,
            int64_t count);

struct Coefficients {
  const void* scale;
  const void* shift;
  bool uniform;  // one of each, instead of one for each element
};

// Whether Scale takes `source` and gives `compute`.
constexpr bool ScalesFrom(DType source, DType compute) {
  return source == compute || (source == DType::kUInt8 && compute == DType::kFloat32);
}
// The kinds of arithmetic that have a scale and a shift.
void Scale(ReorderPlan::Arithmetic kind, DType source, const void* x,
           const Coefficients& coefficients, void* out, int64_t count);

// x + factor * old, for float32 and float64.
void Accumulate(DType type, const void* x, double factor, const void* old, void* out,
                int64_t count);

void SquareRoots(double* values, int64_t count);

}  // namespace tensormill::cpu::simd
