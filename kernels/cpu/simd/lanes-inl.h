// What the kernels share. Only ops that Highway 1.0.3 has are used, and only fixed-width vectors.
//
// Loops that treat each element alone are plain C++ under `#pragma omp simd`, which is vectorized
// for each target and allows an output to be one of the inputs.
#if defined(TENSORMILL_SIMD_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORMILL_SIMD_LANES_INL_H_
#undef TENSORMILL_SIMD_LANES_INL_H_
#else
#define TENSORMILL_SIMD_LANES_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/core/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kPrefetchBytes = 1024;

// For a loop that walks one array: the hardware alone does not look far enough ahead to keep memory
// busy. It never faults, so it may point anywhere.
HWY_INLINE void Prefetch(const void* at, int64_t ahead_bytes = kPrefetchBytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + ahead_bytes));
}

template <typename T>
HWY_INLINE Vec<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

// Loads as many Narrow elements as a vector has Wide lanes.
template <typename Wide, typename Narrow>
HWY_INLINE Vec<Wide> LoadWidened(const Narrow* from) {
  const auto narrow = hn::LoadU(hn::Rebind<Narrow, Tag<Wide>>(), from);
  if constexpr (std::is_same_v<Wide, Narrow>) {
    return narrow;
  } else {
    return hn::PromoteTo(Tag<Wide>(), narrow);
  }
}

// Lane 0 is bit 0. This is the only safe way from a mask to an integer: GCC 12 can merge an AVX-512
// comparison with the widening of its mask, and then spill only the low bytes of the result.
template <typename D>
HWY_INLINE uint64_t MaskBits(D d, hn::Mask<D> mask) {
#if HWY_TARGET == HWY_AVX3
  asm("" : "+k"(mask.raw));  // keeps the two apart
#endif
  uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

// Highway's emulation of float16 on other targets mistakes infinities and NaN for numbers.
inline constexpr bool kHasFloat16 =
    HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

// Returns `visit(T())` for the signed integer T of that size.
template <typename Visit>
HWY_INLINE auto WithWidth(int64_t bytes, const Visit& visit) {
  if (bytes == 1) return visit(int8_t{});
  if (bytes == 2) return visit(int16_t{});
  return bytes == 4 ? visit(int32_t{}) : visit(int64_t{});
}

// Returns `visit(T())` for an integer type.
template <typename Visit>
HWY_INLINE auto WithInteger(DType type, const Visit& visit) {
  return WithWidth(ElementBytes(type), [&](auto zero) HWY_ATTR {
    return IsSigned(type) ? visit(zero) : visit(std::make_unsigned_t<decltype(zero)>{});
  });
}

// Returns `visit(T())` for an integer type, float32 or float64.
template <typename Visit>
HWY_INLINE auto WithNumber(DType type, const Visit& visit) {
  if (type == DType::kFloat32) return visit(float{});
  return type == DType::kFloat64 ? visit(double{}) : WithInteger(type, visit);
}

// The type in which T's sums and products wrap instead of overflowing.
template <typename T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

// These propagate NaN.
template <typename T>
HWY_INLINE T Smaller(T a, T b) {
  const T smaller = a < b ? a : b;
  return a != a ? a : smaller;
}
template <typename T>
HWY_INLINE T Larger(T a, T b) {
  const T larger = a > b ? a : b;
  return a != a ? a : larger;
}

}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
