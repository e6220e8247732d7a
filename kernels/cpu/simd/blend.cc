#include "kernels/cpu/simd/blend.h"

#include <algorithm>

#include "kernels/ops/resize/bilinear.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/blend.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename T>
void BlendEach(const T* row, const T* firsts, const T* weights, T* out, int64_t begin,
               int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const T* first = row + static_cast<int32_t>(firsts[i]);
    out[i] = Blend(first[0], first[weights[i] == 0 ? 0 : 1], weights[i]);
  }
}

// Where a row grows, a vector's elements all come from one vector of the source, and a shuffle is
// several times as quick as a gather. That still holds for a few vectors, where it shrinks.
void BlendFloats(const float* row, int64_t readable, int64_t ahead_bytes, const float* firsts,
                 const float* weights, float* out, int64_t count) {
  constexpr int64_t kN = kLanes<float>;
  const Tag<float> d;
  const Tag<int32_t> integers;
  int64_t i = 0;
  for (; kN > 1 && i + kN <= count; i += kN) {
    const auto lowest = static_cast<int32_t>(firsts[i]);
    const auto highest = static_cast<int32_t>(firsts[i + kN - 1]);
    if (highest - lowest >= 4 * kN || highest + kN >= readable) {
      BlendEach(row, firsts, weights, out, i, i + kN);
      continue;
    }
    Prefetch(row + lowest, ahead_bytes);
    const auto places = hn::ConvertTo(integers, hn::LoadU(d, firsts + i) - Splat(firsts[i]));
    const auto lanes = hn::IndicesFromVec(d, places & Splat<int32_t>(kN - 1));
    Vec<float> first = hn::TableLookupLanes(hn::LoadU(d, row + lowest), lanes);
    Vec<float> next = hn::TableLookupLanes(hn::LoadU(d, row + lowest + 1), lanes);
    for (int32_t from = kN; lowest + from <= highest; from += kN) {
      const float* window = row + lowest + from;
      Prefetch(window, ahead_bytes);
      const auto earlier = hn::RebindMask(d, places < Splat(from));
      first = hn::IfThenElse(earlier, first, hn::TableLookupLanes(hn::LoadU(d, window), lanes));
      next = hn::IfThenElse(earlier, next, hn::TableLookupLanes(hn::LoadU(d, window + 1), lanes));
    }
    const Vec<float> weight = hn::LoadU(d, weights + i);
    const Vec<float> blended = first * (Splat(1.0F) - weight) + next * weight;
    hn::StoreU(hn::IfThenElse(weight == hn::Zero(d), first, blended), d, out + i);
  }
  BlendEach(row, firsts, weights, out, i, count);
}

void BlendAlongOn(DType type, const void* row, int64_t readable, int64_t ahead_bytes,
                  const void* firsts, const void* weights, void* out, int64_t count) {
  if (type == DType::kFloat32) {
    return BlendFloats(static_cast<const float*>(row), readable, ahead_bytes,
                       static_cast<const float*>(firsts), static_cast<const float*>(weights),
                       static_cast<float*>(out), count);
  }
  BlendEach(static_cast<const double*>(row), static_cast<const double*>(firsts),
            static_cast<const double*>(weights), static_cast<double*>(out), 0, count);
}

template <typename T>
void BlendRowsAs(const void* upper, const void* lower, T weight, void* results, int64_t count) {
  const auto* first = static_cast<const T*>(upper);
  const auto* next = static_cast<const T*>(lower);
  auto* out = static_cast<T*>(results);
  const T rest = 1 - weight;
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    hn::StoreU(LoadWidened<T>(first + i) * Splat(rest) + LoadWidened<T>(next + i) * Splat(weight),
               Tag<T>(), out + i);
  }
  for (; i < count; ++i) out[i] = first[i] * rest + next[i] * weight;
}

void BlendRowsOn(DType type, const void* first, const void* next, double weight, void* out,
                 int64_t count) {
  if (type == DType::kFloat64) return BlendRowsAs(first, next, weight, out, count);
  BlendRowsAs(first, next, static_cast<float>(weight), out, count);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(BlendAlongOn);
HWY_EXPORT(BlendRowsOn);

void BlendAlong(DType type, const void* row, int64_t readable, int64_t ahead_bytes,
                const void* firsts, const void* weights, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(BlendAlongOn)(type, row, readable, ahead_bytes, firsts, weights, out, count);
}

void BlendRows(DType type, const void* first, const void* next, double weight, void* out,
               int64_t count) {
  HWY_DYNAMIC_DISPATCH(BlendRowsOn)(type, first, next, weight, out, count);
}

}  // namespace tensormill::cpu::simd
#endif
