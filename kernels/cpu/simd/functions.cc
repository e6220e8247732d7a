// Arguments are brought near zero by powers of two, where a few terms of a Taylor series are
// enough. Each function is straight-line code for one number, which the compiler vectorizes. It
// also has a shorter form for the usual numbers, which takes four vectors at a time.
#include "kernels/cpu/simd/functions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/ops/map/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/functions.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/four-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename T>
struct Functions {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = Limits::digits - 1;
  // Adding this rounds a small number to a whole one, which is then in the sum's low bits.
  static constexpr T kRounder = T{1.5} * (Bits{1} << kFractionBits);
  // The first part of log(2) is short, so its product with any exponent is exact.
  static constexpr T kLn2High = kSingle ? 0x1.62e4p-1 : 0x1.62e42fefp-1;
  static constexpr T kLn2Low = kSingle ? 0x1.7f7d1cf79abcap-20 : 0x1.473de6af278edp-34;
  // Past this, exp gives 0 or infinity.
  static constexpr T kLimit = kSingle ? 110 : 760;

  static constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);

  static constexpr Bits BitsOf(T x) { return __builtin_bit_cast(Bits, x); }
  static constexpr T FromBits(Bits bits) { return __builtin_bit_cast(T, bits); }
  static HWY_INLINE Four<Bits> BitsOf(const Four<T>& x) { return x.template As<Bits>(); }
  static HWY_INLINE Four<T> FromBits(const Four<Bits>& bits) { return bits.template As<T>(); }

  static HWY_INLINE T MulAdd(T a, T b, T c) {
    constexpr bool kHasFma = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
    return kHasFma ? std::fma(a, b, c) : a * b + c;
  }
  static HWY_INLINE Four<T> MulAdd(const Four<T>& a, const Four<T>& b, const Four<T>& c) {
    return a.MulAdd(b, c);
  }

  // The numbers whose bits, under a mask, lie in a range.
  struct Usual {
    template <typename V>
    HWY_INLINE auto PlaceOf(const V& x) const {
      return (BitsOf(x) & mask) - first;
    }

    Bits mask;
    Bits first;
    Bits count;
  };
  // Those whose exponentials, and their reciprocals, are normal numbers.
  static constexpr Usual kUsualPowers = {~kSign, 0,
                                         __builtin_bit_cast(Bits, T{kSingle ? 86 : 706})};
  static constexpr Usual kUsualForTanh = {~kSign, 0, __builtin_bit_cast(Bits, T{40})};
  static constexpr Usual kPositiveNormals = {
      ~Bits{0}, __builtin_bit_cast(Bits, Limits::min()),
      __builtin_bit_cast(Bits, Limits::infinity()) - __builtin_bit_cast(Bits, Limits::min())};

  // Below, V is T or Four<T>.

  // 2 to the power of a whole number to which kRounder has been added.
  template <typename V>
  static HWY_INLINE V PowerOfTwo(const V& rounded) {
    return FromBits((BitsOf(rounded) << kFractionBits) + BitsOf(T{1}));
  }

  // 1 / n! + r / (n + 1)! + and so on.
  template <int kN = 2, typename V>
  static HWY_INLINE V ExpSeries(const V& r) {
    constexpr T kCoefficient = [] {
      double factorial = 1;
      for (int i = 2; i <= kN; ++i) factorial *= i;
      return 1 / factorial;
    }();
    if constexpr (kN == (kSingle ? 7 : 13)) {
      return kCoefficient;
    } else {
      return MulAdd(ExpSeries<kN + 1>(r), r, kCoefficient);
    }
  }

  // exp(x) is 2^n * (1 + the result).
  template <typename V>
  static HWY_INLINE V ExpFraction(const V& x, const V& n) {
    const V r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));
    return MulAdd(ExpSeries(r), r * r, r);
  }

  template <typename V>
  static HWY_INLINE V UsualExp(const V& x) {
    const V rounded = MulAdd(x, std::numbers::log2e_v<T>, kRounder);
    const V fraction = ExpFraction<V>(x, rounded - kRounder);
    const V scale = PowerOfTwo(rounded);
    return MulAdd(fraction, scale, scale);
  }

  static HWY_INLINE T Exp(T x) {
    x = x < -kLimit ? -kLimit : x;
    x = x > kLimit ? kLimit : x;
    const T n = MulAdd(x, std::numbers::log2e_v<T>, kRounder) - kRounder;
    // In two halves, since 2^n itself may be out of range.
    const T half = MulAdd(n, 0.5, kRounder);
    const T rest = n - (half - kRounder) + kRounder;
    return MulAdd(ExpFraction(x, n), PowerOfTwo(half), PowerOfTwo(half)) * PowerOfTwo(rest);
  }

  template <typename V>
  static HWY_INLINE V UsualSigmoid(const V& x) {
    return V{1} / (UsualExp<V>(FromBits(BitsOf(x) ^ kSign)) + 1);
  }

  // By exp(2x) - 1, which loses nothing near zero.
  template <typename V>
  static HWY_INLINE V UsualTanh(const V& x) {
    const V twice = FromBits(BitsOf(x) & ~kSign) * 2;
    const V rounded = MulAdd(twice, std::numbers::log2e_v<T>, kRounder);
    const V fraction = ExpFraction<V>(twice, rounded - kRounder);
    const V scale = PowerOfTwo(rounded);
    const V growth = MulAdd(fraction, scale, scale - 1);
    return FromBits(BitsOf(growth / (growth + 2)) ^ (BitsOf(x) & kSign));
  }

  // These two are only for the numbers that are not usual.
  static HWY_INLINE T FarSigmoid(T x) { return x > 0 ? 1 : Exp(x); }
  static HWY_INLINE T FarTanh(T x) { return x != x ? x : std::copysign(T{1}, x); }

  // 2 / n + 2 z / (n + 2) + and so on.
  template <int kN = 3, typename V>
  static HWY_INLINE V AtanhSeries(const V& z) {
    if constexpr (kN == (kSingle ? 9 : 21)) {
      return T{2} / kN;
    } else {
      return MulAdd(AtanhSeries<kN + 2>(z), z, T{2} / kN);
    }
  }

  // Of x / 2^shift. With x = 2^n * (1 + f), log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2s is
  // f - s f.
  template <typename V>
  static HWY_INLINE V UsualLog(const V& x, T shift = 0) {
    constexpr Bits kOne = BitsOf(T{1});
    constexpr T kBias = Limits::max_exponent - 1;
    const auto exponent =
        (BitsOf(x) + (kOne - BitsOf(std::numbers::sqrt2_v<T> / 2))) >> kFractionBits;
    const V n = FromBits(exponent + BitsOf(kRounder)) - (kRounder + kBias + shift);
    const V f = FromBits(BitsOf(x) + kOne - (exponent << kFractionBits)) - 1;
    const V s = f / (f + 2);
    const V series = MulAdd(AtanhSeries<3, V>(s * s), s * s, FromBits(BitsOf(f) ^ kSign));
    return MulAdd(n, kLn2High, f + MulAdd(s, series, n * kLn2Low));
  }

  static HWY_INLINE T Log(T x) {
    const bool subnormal = x < Limits::min();
    const T log = UsualLog<T>(x * (subnormal ? 0x1p64F : 1), subnormal ? 64 : 0);
    const T edge = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
    return x > 0 ? (x < Limits::infinity() ? log : x) : edge;
  }
};

template <typename T, typename Function>
HWY_INLINE void EachOf(const T* x, T* out, int64_t count, const Function function) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = function(x[i]);
}

// A number's result does not depend on its neighbours.
template <typename T, typename Quick, typename Other>
HWY_INLINE void InFours(const T* x, T* out, int64_t count, const typename Functions<T>::Usual usual,
                        const Quick quick, const Other other) {
  constexpr int64_t kCount = Four<T>::kCount;
  HWY_ALIGN T last[kCount];
  HWY_ALIGN T results[kCount];
  for (int64_t first = 0; first < count; first += kCount) {
    const T* from = x + first;
    T* to = out + first;
    if (first + kCount > count) {
      std::fill(std::copy(from, x + count, last), last + kCount, 1);
      from = to = last;
    }
#pragma GCC unroll 4
    for (size_t at = 0; at < kCount; at += kLineBytes / sizeof(T)) {
      Prefetch(from + at);
      Prefetch(to + at);
    }
    const auto numbers = Four<T>::Load(from);
    const bool all_usual = usual.PlaceOf(numbers).AllBelow(usual.count);
    quick(numbers).Store(all_usual ? to : results);
    if (!all_usual) {
#pragma omp simd
      for (int64_t i = 0; i < kCount; ++i) {
        const T slow = other(from[i]);
        to[i] = usual.PlaceOf(from[i]) < usual.count ? results[i] : slow;
      }
    }
    if (to == last) std::copy_n(last, count - first, out + first);
  }
}

template <typename T>
HWY_FLATTEN void ApplyAs(UnaryKind kind, const T* in, T* out, int64_t n) {
  using F = Functions<T>;
  switch (kind) {
    case UnaryKind::kSqrt:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return std::sqrt(x); });
    case UnaryKind::kExp:
      return InFours(
          in, out, n, F::kUsualPowers, [](const Four<T>& x) HWY_ATTR { return F::UsualExp(x); },
          [](T x) HWY_ATTR { return F::Exp(x); });
    case UnaryKind::kLog:
      return InFours(
          in, out, n, F::kPositiveNormals, [](const Four<T>& x) HWY_ATTR { return F::UsualLog(x); },
          [](T x) HWY_ATTR { return F::Log(x); });
    case UnaryKind::kSigmoid:
      return InFours(
          in, out, n, F::kUsualPowers, [](const Four<T>& x) HWY_ATTR { return F::UsualSigmoid(x); },
          [](T x) HWY_ATTR { return F::FarSigmoid(x); });
    case UnaryKind::kTanh:
      return InFours(
          in, out, n, F::kUsualForTanh, [](const Four<T>& x) HWY_ATTR { return F::UsualTanh(x); },
          [](T x) HWY_ATTR { return F::FarTanh(x); });
    case UnaryKind::kFloor:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return std::floor(x); });
    case UnaryKind::kCeil:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return std::ceil(x); });
    default:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return std::rint(x); });
  }
}

void ApplyOn(UnaryKind kind, DType type, const void* x, void* out, int64_t count) {
  if (type == DType::kFloat32) {
    return ApplyAs(kind, static_cast<const float*>(x), static_cast<float*>(out), count);
  }
  ApplyAs(kind, static_cast<const double*>(x), static_cast<double*>(out), count);
}

// Squares are products. In float64, exp(b * log(a)) has bits to spare for a float32, and whatever
// it leaves as NaN, such as a negative base, goes to the C library.
template <typename T>
void RealPower(const T* a, const T* b, T* out, int64_t count) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t i = 0; i < count; ++i) {
    out[i] = a[i] * a[i];
    others |= b[i] != 2 ? 1 : 0;
  }
  if (others == 0) return;
  if constexpr (sizeof(T) == 4) {
    using F = Functions<double>;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const auto power = static_cast<T>(F::Exp(b[i] * F::Log(a[i])));
      out[i] = b[i] == 2 ? out[i] : power;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool done = sizeof(T) == 4 ? !std::isnan(out[i]) && !std::signbit(a[i]) : false;
    if (!done && b[i] != 2) out[i] = std::pow(a[i], b[i]);
  }
}

template <typename T>
void PowerAs(const void* base, const void* exponent, void* results, int64_t count) {
  const auto* a = static_cast<const T*>(base);
  const auto* b = static_cast<const T*>(exponent);
  auto* out = static_cast<T*>(results);
  if constexpr (std::is_floating_point_v<T>) {
    RealPower(a, b, out, count);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = IntegerPower(a[i], b[i]);
  }
}

void PowerOn(DType type, const void* base, const void* exponent, void* out, int64_t count) {
  if (type == DType::kFloat32) return PowerAs<float>(base, exponent, out, count);
  if (type == DType::kFloat64) return PowerAs<double>(base, exponent, out, count);
  if (type == DType::kInt64) return PowerAs<int64_t>(base, exponent, out, count);
  PowerAs<uint64_t>(base, exponent, out, count);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(ApplyOn);
HWY_EXPORT(PowerOn);

void Apply(UnaryKind kind, DType type, const void* x, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ApplyOn)(kind, type, x, out, count);
}

void Power(DType type, const void* base, const void* exponent, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(PowerOn)(type, base, exponent, out, count);
}

}  // namespace tensormill::cpu::simd
#endif
