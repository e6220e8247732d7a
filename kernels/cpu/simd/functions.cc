// Each function is straight-line code for one number, which the compiler vectorizes. Arguments are
// brought near zero by powers of two, where a few terms of a Taylor series are enough.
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
#include "kernels/cpu/simd/lanes-inl.h"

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

  static HWY_INLINE Bits BitsOf(T x) { return __builtin_bit_cast(Bits, x); }
  static HWY_INLINE T FromBits(Bits bits) { return __builtin_bit_cast(T, bits); }

  static HWY_INLINE T MulAdd(T a, T b, T c) {
    constexpr bool kHasFma = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
    return kHasFma ? std::fma(a, b, c) : a * b + c;
  }

  // 2 to the power of a whole number to which kRounder has been added.
  static HWY_INLINE T PowerOfTwo(T rounded) {
    return FromBits((BitsOf(rounded) << kFractionBits) + BitsOf(1));
  }

  // 1 / n! + r / (n + 1)! + and so on.
  template <int kN = 2>
  static HWY_INLINE T ExpSeries(T r) {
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
  static HWY_INLINE T ExpFraction(T x, T n) {
    const T r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));
    return MulAdd(ExpSeries(r), r * r, r);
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

  static HWY_INLINE T Sigmoid(T x) {
    // Magnitudes are in the order of their bits, whose minimum is one instruction.
    using Signed = std::make_signed_t<Bits>;
    const T below = -FromBits(std::min<Signed>(BitsOf(std::abs(x)), BitsOf(kLimit)));
    const T rounded = MulAdd(below, std::numbers::log2e_v<T>, kRounder + 100);
    const T scale = PowerOfTwo(rounded);  // 2^100 times too large, to stay in range
    const T fraction = ExpFraction(below, rounded - (kRounder + 100));
    const T small = MulAdd(fraction, scale, scale) * 0x1p-100F;
    return x != x ? x : (x > 0 ? 1 : small) / (1 + small);
  }

  // By exp(2x) - 1, which loses nothing near zero.
  static HWY_INLINE T Tanh(T x) {
    T twice = 2 * std::abs(x);
    twice = twice > 40 ? 40 : twice;
    const T rounded = MulAdd(twice, std::numbers::log2e_v<T>, kRounder);
    const T scale = PowerOfTwo(rounded);
    const T growth = MulAdd(ExpFraction(twice, rounded - kRounder), scale, scale - 1);
    return std::copysign(growth / (growth + 2), x);
  }

  // 2 / n + 2 z / (n + 2) + and so on.
  template <int kN = 3>
  static HWY_INLINE T AtanhSeries(T z) {
    if constexpr (kN == (kSingle ? 9 : 21)) {
      return T{2} / kN;
    } else {
      return MulAdd(AtanhSeries<kN + 2>(z), z, T{2} / kN);
    }
  }

  // With x = 2^n * (1 + f), log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2s is f - s f.
  static HWY_INLINE T Log(T x) {
    const bool subnormal = x < Limits::min();
    const Bits bits = BitsOf(x * (subnormal ? 0x1p64F : 1));
    constexpr Bits kLowest = __builtin_bit_cast(Bits, std::numbers::sqrt2_v<T> / 2);
    const Bits exponent = (bits + (BitsOf(1) - kLowest)) >> kFractionBits;
    constexpr T kBias = Limits::max_exponent - 1;
    const T n =
        FromBits(BitsOf(kRounder) + exponent) - (kRounder + kBias) - (subnormal ? T{64} : 0);
    const T f = FromBits(bits + BitsOf(1) - (exponent << kFractionBits)) - 1;
    const T s = f / (2 + f);
    const T small = MulAdd(s, MulAdd(AtanhSeries(s * s), s * s, -f), n * kLn2Low);
    const T log = MulAdd(n, kLn2High, f + small);
    const T edge = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
    return x > 0 ? (x < Limits::infinity() ? log : x) : edge;
  }
};

template <typename T, typename Function>
HWY_INLINE void EachOf(const T* x, T* out, int64_t count, const Function function) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = function(x[i]);
}

template <typename T>
void ApplyAs(UnaryKind kind, const T* in, T* out, int64_t n) {
  using F = Functions<T>;
  switch (kind) {
    case UnaryKind::kSqrt:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return std::sqrt(x); });
    case UnaryKind::kExp:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return F::Exp(x); });
    case UnaryKind::kLog:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return F::Log(x); });
    case UnaryKind::kSigmoid:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return F::Sigmoid(x); });
    case UnaryKind::kTanh:
      return EachOf(in, out, n, [](T x) HWY_ATTR { return F::Tanh(x); });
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
