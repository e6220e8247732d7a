#include "kernels/cpu/simd/arithmetic.h"

#include <cmath>

#include "kernels/core/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/arithmetic.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

using Arithmetic = ReorderPlan::Arithmetic;

template <typename T, typename Out = T, typename Function>
HWY_INLINE void Pairs(const void* left, const void* right, void* results, int64_t count,
                      const Function function) {
  const auto* a = static_cast<const T*>(left);
  const auto* b = static_cast<const T*>(right);
  auto* out = static_cast<Out*>(results);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(a[i], b[i]));
}

template <typename T>
HWY_INLINE T Quotient(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a / b;
  } else if constexpr (sizeof(T) <= 2) {
    // A float's quotient of such small integers truncates as the exact one does.
    const auto divisor = static_cast<float>(b);
    const float quotient = static_cast<float>(a) / divisor;
    return static_cast<T>(static_cast<int32_t>(divisor == 0 ? 0 : quotient));
  } else {
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0 - static_cast<Wrapping<T>>(a);
    return b == 0 ? 0 : a / b;
  }
}

template <typename T>
HWY_INLINE T Distance(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(a - b);
  } else {
    return static_cast<Wrapping<T>>(Larger(a, b)) - static_cast<Wrapping<T>>(Smaller(a, b));
  }
}

template <typename T>
void MapAs(MapKind kind, const void* a, const void* b, void* out, int64_t n) {
  using W = Wrapping<T>;
  switch (kind) {
    case MapKind::kAdd:
      return Pairs<T>(a, b, out, n, [](W x, W y) HWY_ATTR { return x + y; });
    case MapKind::kSubtract:
      return Pairs<T>(a, b, out, n, [](W x, W y) HWY_ATTR { return x - y; });
    case MapKind::kMultiply:
      return Pairs<T>(a, b, out, n, [](W x, W y) HWY_ATTR { return x * y; });
    case MapKind::kDivide:
      return Pairs<T>(a, b, out, n, [](T x, T y) HWY_ATTR { return Quotient(x, y); });
    case MapKind::kAbsDifference:
      return Pairs<T>(a, b, out, n, [](T x, T y) HWY_ATTR { return Distance(x, y); });
    case MapKind::kMin:
      return Pairs<T>(a, b, out, n, [](T x, T y) HWY_ATTR { return Smaller(x, y); });
    case MapKind::kMax:
      return Pairs<T>(a, b, out, n, [](T x, T y) HWY_ATTR { return Larger(x, y); });
    case MapKind::kEqual:
      return Pairs<T, uint8_t>(a, b, out, n, [](T x, T y) HWY_ATTR { return x == y; });
    case MapKind::kNotEqual:
      return Pairs<T, uint8_t>(a, b, out, n, [](T x, T y) HWY_ATTR { return x != y; });
    case MapKind::kGreater:
      std::swap(a, b);
      [[fallthrough]];
    case MapKind::kLess:
      return Pairs<T, uint8_t>(a, b, out, n, [](T x, T y) HWY_ATTR { return x < y; });
    case MapKind::kGreaterEqual:
      std::swap(a, b);
      [[fallthrough]];
    case MapKind::kLessEqual:
      return Pairs<T, uint8_t>(a, b, out, n, [](T x, T y) HWY_ATTR { return x <= y; });
    default:
      __builtin_unreachable();
  }
}

// `function` takes floats or vectors of them.
template <typename Half, typename Function>
void PairsOfHalves(DType type, const Half* a, const Half* b, Half* out, int64_t count,
                   const Function function) {
  int64_t i = 0;
  if constexpr (kHasFloat16) {
    constexpr int64_t kN = kLanes<float>;
    const hn::Rebind<Half, Tag<float>> halves;
    for (; type == DType::kFloat16 && i + 2 * kN <= count; i += 2 * kN) {
      for (const Half* array : {a, b, static_cast<const Half*>(out)}) Prefetch(array + i);
#pragma GCC unroll 2
      for (int64_t at = i; at < i + 2 * kN; at += kN) {
        const Vec<float> result = function(LoadWidened<float>(a + at), LoadWidened<float>(b + at));
        hn::StoreU(hn::DemoteTo(halves, result), halves, out + at);
      }
    }
    // A lane holds two bfloat16s. A NaN that they give has no low bits for the rounding to carry.
    const Tag<uint32_t> words;
    const auto load = [words](const Half* from) HWY_ATTR {
      return hn::BitCast(words, LoadWidened<uint16_t>(reinterpret_cast<const uint16_t*>(from)));
    };
    const auto rounded = [&](Vec<uint32_t> x, Vec<uint32_t> y) HWY_ATTR {
      const auto bits =
          hn::BitCast(words, function(hn::BitCast(Tag<float>(), x), hn::BitCast(Tag<float>(), y)));
      return bits + Splat<uint32_t>(0x7FFF) + (hn::ShiftRight<16>(bits) & Splat<uint32_t>(1));
    };
    const Vec<uint32_t> upper = Splat<uint32_t>(0xFFFF0000);
    for (; i + 2 * kN <= count; i += 2 * kN) {
      for (const Half* array : {a, b, static_cast<const Half*>(out)}) Prefetch(array + i);
      const Vec<uint32_t> x = load(a + i);
      const Vec<uint32_t> y = load(b + i);
      const Vec<uint32_t> low = rounded(hn::ShiftLeft<16>(x), hn::ShiftLeft<16>(y));
      const Vec<uint32_t> both = hn::ShiftRight<16>(low) | (rounded(x & upper, y & upper) & upper);
      hn::StoreU(hn::BitCast(Tag<uint16_t>(), both), Tag<uint16_t>(),
                 reinterpret_cast<uint16_t*>(out + i));
    }
  }
  if (type == DType::kFloat16) {
    return Pairs<uint16_t>(a + i, b + i, out + i, count - i, [=](uint16_t x, uint16_t y) HWY_ATTR {
      return FloatToFloat16(function(Float16ToFloat(x), Float16ToFloat(y)));
    });
  }
  Pairs<uint16_t>(a + i, b + i, out + i, count - i, [=](uint16_t x, uint16_t y) HWY_ATTR {
    return FloatToBFloat16(function(BFloat16ToFloat(x), BFloat16ToFloat(y)));
  });
}

void MapHalves(MapKind kind, DType type, const void* a, const void* b, void* out, int64_t count) {
  const auto with = [&](auto function) HWY_ATTR {
    using Half = hwy::float16_t;
    PairsOfHalves(type, static_cast<const Half*>(a), static_cast<const Half*>(b),
                  static_cast<Half*>(out), count, function);
  };
  if (kind == MapKind::kAdd) return with([](auto x, auto y) HWY_ATTR { return x + y; });
  if (kind == MapKind::kSubtract) return with([](auto x, auto y) HWY_ATTR { return x - y; });
  if (kind == MapKind::kMultiply) return with([](auto x, auto y) HWY_ATTR { return x * y; });
  with([](auto x, auto y) HWY_ATTR { return x / y; });
}

void MapOn(MapKind kind, DType type, const void* a, const void* b, void* out, int64_t count) {
  if (IsFloat(type) && ElementBytes(type) == 2) return MapHalves(kind, type, a, b, out, count);
  if (type == DType::kFloat32) return MapAs<float>(kind, a, b, out, count);
  if (type == DType::kFloat64) return MapAs<double>(kind, a, b, out, count);
  if (type == DType::kUInt8) return MapAs<uint8_t>(kind, a, b, out, count);
  if (type == DType::kUInt64) return MapAs<uint64_t>(kind, a, b, out, count);
  WithWidth(ElementBytes(type),
            [&](auto zero) HWY_ATTR { MapAs<decltype(zero)>(kind, a, b, out, count); });
}

void ChooseOn(int element_bytes, const void* conditions, const void* left, const void* right,
              void* results, int64_t count) {
  WithWidth(element_bytes, [=](auto zero) HWY_ATTR {
    using T = decltype(zero);
    const auto* truths = static_cast<const uint8_t*>(conditions);
    const auto* a = static_cast<const T*>(left);
    const auto* b = static_cast<const T*>(right);
    auto* out = static_cast<T*>(results);
    const int64_t n = count;
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
      const T mask = truths[i] != 0 ? -1 : 0;
      out[i] = static_cast<T>((a[i] & mask) | (b[i] & ~mask));
    }
  });
}

template <Arithmetic kKind, typename D, typename In, typename V>
HWY_INLINE V Scaled(D d, const In* from, V scale, V shift) {
  V x;
  if constexpr (std::is_same_v<In, uint8_t>) {
    const hn::RebindToSigned<D> integers;
    x = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<In, D>(), from)));
  } else {
    x = hn::LoadU(d, from);
  }
  if constexpr (kKind == Arithmetic::kMultiply) return x * scale + shift;
  if constexpr (kKind == Arithmetic::kDequantize) return (x - shift) * scale;
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's portable Round goes wrong just below one half, and its x / 0 is 0 in version 1.2.
  const V quotient = hn::Set(d, hn::GetLane(x) / hn::GetLane(scale));
  const V rounded = hn::Set(d, std::rint(hn::GetLane(quotient)));
#else
  const V quotient = x / scale;
  const V rounded = hn::Round(quotient);
#endif
  if constexpr (kKind == Arithmetic::kDivide) return quotient + shift;
  return hn::IfThenZeroElse(hn::IsNaN(rounded), rounded) + shift;
}

template <Arithmetic kKind, typename In, typename T>
void ScaleAs(const In* x, const Coefficients& coefficients, T* out, int64_t count) {
  const auto* scales = static_cast<const T*>(coefficients.scale);
  const auto* shifts = static_cast<const T*>(coefficients.shift);
  int64_t i = 0;
  if constexpr (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) {
    const Tag<T> d;
    if (coefficients.uniform) {
      const Vec<T> scale = Splat(*scales);
      const Vec<T> shift = Splat(*shifts);
      for (; i + kLanes<T> <= count; i += kLanes<T>) {
        Prefetch(out + i);
        hn::StoreU(Scaled<kKind>(d, x + i, scale, shift), d, out + i);
      }
    }
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      hn::StoreU(Scaled<kKind>(d, x + i, hn::LoadU(d, scales + i), hn::LoadU(d, shifts + i)), d,
                 out + i);
    }
  }
  const hn::CappedTag<T, 1> one;
  for (; i < count; ++i) {
    const int64_t at = coefficients.uniform ? 0 : i;
    out[i] =
        hn::GetLane(Scaled<kKind>(one, x + i, hn::Set(one, scales[at]), hn::Set(one, shifts[at])));
  }
}

template <typename In, typename T>
void ScaleFrom(Arithmetic kind, const void* source, const Coefficients& coefficients, void* results,
               int64_t count) {
  const auto* x = static_cast<const In*>(source);
  auto* out = static_cast<T*>(results);
  switch (kind) {
    case Arithmetic::kMultiply:
      return ScaleAs<Arithmetic::kMultiply>(x, coefficients, out, count);
    case Arithmetic::kDivide:
      return ScaleAs<Arithmetic::kDivide>(x, coefficients, out, count);
    case Arithmetic::kQuantize:
      return ScaleAs<Arithmetic::kQuantize>(x, coefficients, out, count);
    default:
      return ScaleAs<Arithmetic::kDequantize>(x, coefficients, out, count);
  }
}

void ScaleOn(Arithmetic kind, DType source, const void* x, const Coefficients& coefficients,
             void* out, int64_t count) {
  if (source == DType::kUInt8) return ScaleFrom<uint8_t, float>(kind, x, coefficients, out, count);
  if (source == DType::kFloat32) return ScaleFrom<float, float>(kind, x, coefficients, out, count);
  ScaleFrom<double, double>(kind, x, coefficients, out, count);
}

template <typename T>
void AccumulateAs(const void* x, T factor, const void* old, void* out, int64_t count) {
  Pairs<T>(x, old, out, count, [factor](T a, T b) HWY_ATTR { return a + factor * b; });
}

void AccumulateOn(DType type, const void* x, double factor, const void* old, void* out,
                  int64_t count) {
  if (type == DType::kFloat64) return AccumulateAs(x, factor, old, out, count);
  AccumulateAs(x, static_cast<float>(factor), old, out, count);
}

void SquareRootsOn(double* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = std::sqrt(values[i]);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(MapOn);
HWY_EXPORT(ChooseOn);
HWY_EXPORT(ScaleOn);
HWY_EXPORT(AccumulateOn);
HWY_EXPORT(SquareRootsOn);

void Map(MapKind kind, DType type, const void* a, const void* b, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(MapOn)(kind, type, a, b, out, count);
}

void Choose(int element_bytes, const void* conditions, const void* a, const void* b, void* out,
            int64_t count) {
  HWY_DYNAMIC_DISPATCH(ChooseOn)(element_bytes, conditions, a, b, out, count);
}

void Scale(ReorderPlan::Arithmetic kind, DType source, const void* x,
           const Coefficients& coefficients, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ScaleOn)(kind, source, x, coefficients, out, count);
}

void Accumulate(DType type, const void* x, double factor, const void* old, void* out,
                int64_t count) {
  HWY_DYNAMIC_DISPATCH(AccumulateOn)(type, x, factor, old, out, count);
}

void SquareRoots(double* values, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SquareRootsOn)(values, count);
}

}  // namespace tensormill::cpu::simd
#endif
