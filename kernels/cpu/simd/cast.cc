// Bools, float16, bfloat16, rounding and saturation take two steps, through a type that loses
// nothing that matters. Every other pair has its own loop.
#include "kernels/cpu/simd/cast.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/cast.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename From, typename To, typename Function>
HWY_INLINE void Each(const void* source, void* destination, int64_t begin, int64_t end,
                     const Function function) {
  using In [[gnu::may_alias]] = From;
  using Out [[gnu::may_alias]] = To;
  const auto* in = static_cast<const In*>(source);
  auto* out = static_cast<Out*>(destination);
#pragma omp simd
  for (int64_t i = begin; i < end; ++i) out[i] = function(in[i]);
}

template <typename From, typename To>
void Convert(const void* source, void* destination, int64_t count) {
  int64_t i = 0;
  // Compilers leave these scalar, or widen bytes in several steps.
  if constexpr (std::is_same_v<From, int64_t> && std::is_same_v<To, double>) {
    for (; i + kLanes<To> <= count; i += kLanes<To>) {
      const auto x = LoadWidened<From>(static_cast<const From*>(source) + i);
      hn::StoreU(hn::ConvertTo(Tag<To>(), x), Tag<To>(), static_cast<To*>(destination) + i);
    }
  } else if constexpr (sizeof(From) == 1 && std::is_same_v<To, float>) {
    for (; i + kLanes<To> <= count; i += kLanes<To>) {
      Prefetch(static_cast<To*>(destination) + i);
      const auto x = LoadWidened<int32_t>(static_cast<const From*>(source) + i);
      hn::StoreU(hn::ConvertTo(Tag<To>(), x), Tag<To>(), static_cast<To*>(destination) + i);
    }
  }
  Each<From, To>(source, destination, i, count, [](From x) HWY_ATTR { return static_cast<To>(x); });
}

template <typename From, typename To>
void FloatToInteger(const void* source, void* destination, int64_t count) {
  constexpr auto kLow = static_cast<From>(std::numeric_limits<To>::min());
  constexpr auto kHigh = static_cast<From>(std::numeric_limits<To>::max());
  int64_t i = 0;
  if constexpr (sizeof(From) == 4 && (sizeof(To) < 4 || std::is_same_v<To, int32_t>)) {
    const hn::Rebind<To, Tag<From>> d;
    for (; i + kLanes<From> <= count; i += kLanes<From>) {
      Prefetch(static_cast<const From*>(source) + i);
      Vec<From> x = LoadWidened<From>(static_cast<const From*>(source) + i);
      x = hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), Splat(kLow));
      auto* to = static_cast<To*>(destination) + i;
      if constexpr (sizeof(To) == 4) {
        const auto fits = hn::RebindMask(d, x < Splat(kHigh));
        hn::StoreU(hn::IfThenElse(fits, hn::ConvertTo(d, x), Splat<To>(INT32_MAX)), d, to);
      } else {
        hn::StoreU(hn::DemoteTo(d, hn::ConvertTo(Tag<int32_t>(), hn::Min(x, Splat(kHigh)))), d, to);
      }
    }
  }
  Each<From, To>(source, destination, i, count, [](From x) HWY_ATTR {
    x = x == x ? x : 0;
    x = x > kLow ? x : kLow;
    if constexpr (sizeof(To) < 4) {
      return static_cast<To>(static_cast<int32_t>(x < kHigh ? x : kHigh));
    } else {  // kHigh may have been rounded up
      const auto below = static_cast<To>(x < kHigh ? x : 0);
      return x < kHigh ? below : std::numeric_limits<To>::max();
    }
  });
}

void RoundToWhole(DType type, const void* source, void* destination, int64_t count) {
  const auto round = [](auto x) HWY_ATTR { return std::rint(x); };
  if (type == DType::kFloat32) return Each<float, float>(source, destination, 0, count, round);
  Each<double, double>(source, destination, 0, count, round);
}

void ToBool(DType from, const void* source, void* destination, int64_t count) {
  WithWidth(ElementBytes(from), [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    const T magnitude = IsFloat(from) ? std::numeric_limits<T>::max() : -1;
    Each<T, uint8_t>(source, destination, 0, count, [magnitude](T x) HWY_ATTR {
      return static_cast<uint8_t>(static_cast<T>(x & magnitude) != 0);
    });
  });
}

void Clamp(DType type, const void* source, DType range, void* destination, int64_t count) {
  WithInteger(type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    const auto low = static_cast<T>(std::max(IntegerMin(type), IntegerMin(range)));
    const auto high = static_cast<T>(std::min(IntegerMax(type), IntegerMax(range)));
    Each<T, T>(source, destination, 0, count,
               [low, high](T x) HWY_ATTR { return Smaller(Larger(x, low), high); });
  });
}

template <typename Half>
void FromHalf(DType from, const Half* source, float* destination, int64_t count) {
  if (from == DType::kBFloat16) {
    return Each<uint16_t, uint32_t>(source, destination, 0, count,
                                    [](uint32_t x) HWY_ATTR { return x << 16; });
  }
  int64_t i = 0;
  if constexpr (kHasFloat16) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      Prefetch(source + i);
      hn::StoreU(LoadWidened<float>(source + i), Tag<float>(), destination + i);
    }
  }
  Each<uint16_t, float>(source, destination, i, count,
                        [](uint16_t x) HWY_ATTR { return Float16ToFloat(x); });
}

template <typename Half>
void ToHalf(const float* source, DType to, Half* destination, int64_t count) {
  if (to == DType::kBFloat16) {
    return Each<float, uint16_t>(source, destination, 0, count,
                                 [](float x) HWY_ATTR { return FloatToBFloat16(x); });
  }
  int64_t i = 0;
  if constexpr (kHasFloat16) {
    const hn::Rebind<Half, Tag<float>> halves;
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      Prefetch(destination + i);
      hn::StoreU(hn::DemoteTo(halves, hn::LoadU(Tag<float>(), source + i)), halves,
                 destination + i);
    }
  }
  Each<float, uint16_t>(source, destination, i, count,
                        [](float x) HWY_ATTR { return FloatToFloat16(x); });
}

void ToOddFloat(DType from, const void* source, void* destination, int64_t count) {
  const auto round = [](auto x) HWY_ATTR { return RoundToOdd(x); };
  if (from == DType::kFloat64) {
    // As RoundToOdd, without branches: the bits that float32 lacks fold into the last that it has.
    // That is off only among float32's subnormals, which are left to the scalar function.
    int subnormals = 0;
    const auto* in = static_cast<const double*>(source);
    auto* out = static_cast<float*>(destination);
#pragma omp simd reduction(| : subnormals)
    for (int64_t i = 0; i < count; ++i) {
      constexpr uint64_t kLost = (uint64_t{1} << 29) - 1;
      const auto bits = __builtin_bit_cast(uint64_t, in[i]);
      const auto odd = static_cast<float>(
          __builtin_bit_cast(double, (bits | ((bits & kLost) + kLost)) & ~kLost));
      // Negative only for magnitudes from the least subnormal to the least normal.
      const int32_t magnitude = __builtin_bit_cast(int32_t, odd) & INT32_MAX;
      subnormals |= -magnitude & (magnitude - 0x800001);
      out[i] = odd;
    }
    if (subnormals < 0) Each<double, float>(source, destination, 0, count, round);
  } else if (from == DType::kInt64) {
    Each<int64_t, float>(source, destination, 0, count, round);
  } else {
    Each<uint64_t, float>(source, destination, 0, count, round);
  }
}

void CastNumbers(DType from, const void* source, DType to, void* destination, int64_t count) {
  WithNumber(from, [&](auto zero) HWY_ATTR {
    using From = decltype(zero);
    if (to == DType::kFloat32) return Convert<From, float>(source, destination, count);
    if (to == DType::kFloat64) return Convert<From, double>(source, destination, count);
    if constexpr (std::is_floating_point_v<From>) {
      WithInteger(to, [&](auto other) HWY_ATTR {
        FloatToInteger<From, decltype(other)>(source, destination, count);
      });
    } else {
      WithWidth(ElementBytes(to), [&](auto other) HWY_ATTR {
        Convert<From, decltype(other)>(source, destination, count);
      });
    }
  });
}

constexpr bool IsHalf(DType type) { return IsFloat(type) && ElementBytes(type) == 2; }

void CastOn(DType from, const void* source, DType to, void* destination, int64_t count,
            CastMode mode) {
  const bool clamps = mode.saturate && IsInteger(from) && IsInteger(to) && !HoldsExactly(to, from);
  const bool rounds = mode.round_nearest && IsFloat(from) && !IsHalf(from) && IsInteger(to);
  if (from == to) {
    std::memmove(destination, source, count * ElementBytes(to));
    return;
  }
  if (to == DType::kBool || (from == DType::kBool && ElementBytes(to) == 1)) {
    return ToBool(from, source, destination, count);
  }
  if (IsHalf(from) && to == DType::kFloat32) {
    return FromHalf(from, static_cast<const hwy::float16_t*>(source),
                    static_cast<float*>(destination), count);
  }
  if (from == DType::kFloat32 && IsHalf(to)) {
    return ToHalf(static_cast<const float*>(source), to, static_cast<hwy::float16_t*>(destination),
                  count);
  }
  if (from != DType::kBool && !IsHalf(from) && !IsHalf(to) && !clamps && !rounds) {
    return CastNumbers(from, source, to, destination, count);
  }

  constexpr int64_t kStep = 512;
  alignas(64) char between[kStep * 8];
  for (int64_t first = 0; first < count; first += kStep) {
    const int64_t n = std::min(kStep, count - first);
    const char* in = static_cast<const char*>(source) + first * ElementBytes(from);
    DType via = DType::kFloat32;
    if (clamps) {
      via = from;
      Clamp(from, in, to, between, n);
    } else if (rounds) {
      via = from;
      RoundToWhole(from, in, between, n);
    } else if (ElementBytes(from) == 8) {
      ToOddFloat(from, in, between, n);
    } else {
      if (from == DType::kBool) via = DType::kUInt8;
      if (ElementBytes(from) == 4) via = DType::kFloat64;
      CastOn(from, in, via, between, n, {});
    }
    CastOn(via, between, to, static_cast<char*>(destination) + first * ElementBytes(to), n,
           {.round_nearest = mode.round_nearest && !rounds});
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(CastOn);

void Cast(DType from, const void* source, DType to, void* destination, int64_t count,
          CastMode mode) {
  HWY_DYNAMIC_DISPATCH(CastOn)(from, source, to, destination, count, mode);
}

}  // namespace tensormill::cpu::simd
#endif
