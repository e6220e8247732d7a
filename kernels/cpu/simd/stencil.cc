#include "kernels/cpu/simd/stencil.h"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/stencil.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename D, typename In>
HWY_INLINE hn::Vec<D> LoadTap(D d, const In* from) {
  using Lane = hn::TFromD<D>;
  const auto loaded = hn::LoadU(hn::Rebind<In, D>(), from);
  if constexpr (std::is_same_v<In, Lane>) {
    return loaded;
  } else if constexpr (std::is_floating_point_v<Lane>) {
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), loaded));
  } else {
    return hn::PromoteTo(d, loaded);
  }
}

template <typename T>
struct Summing {
  using Lane = T;

  HWY_INLINE T Weight(const StencilTaps& taps, int tap) const {
    return static_cast<const T*>(taps.weights)[tap];
  }
  template <typename V>
  HWY_INLINE V Add(V total, V value, V weight) const {
    return hn::Add(total, hn::Mul(value, weight));
  }
  template <typename D>
  HWY_INLINE void Store(D d, hn::Vec<D> total, int64_t i) const {
    hn::StoreU(total, d, out + i);
  }

  T start;
  T* out;
};

struct Averaging : Summing<uint16_t> {
  template <typename D>
  HWY_INLINE void Store(D d, hn::Vec<D> total, int64_t i) const {
    const auto mean = hn::ShiftRightSame(hn::MulHigh(total, hn::Set(d, factor)), shift);
    const hn::Rebind<uint8_t, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(hn::RebindToSigned<D>(), mean)), narrow, bytes + i);
  }

  uint16_t factor;
  int shift;
  uint8_t* bytes;
};

template <typename T, bool kLargest>
struct Picking : Summing<T> {
  HWY_INLINE T Weight(const StencilTaps& /*taps*/, int /*tap*/) const { return 0; }
  template <typename V>
  HWY_INLINE V Add(V best, V value, V /*weight*/) const {
    if constexpr (std::is_floating_point_v<T>) {
      const V better =
          hn::IfThenElse(kLargest ? hn::Gt(value, best) : hn::Lt(value, best), value, best);
      return hn::IfThenElse(hn::Eq(value, value), better, value);
    } else {
      return kLargest ? hn::Max(best, value) : hn::Min(best, value);
    }
  }
};

// The totals of kVectors vectors stay in registers through all the taps.
template <int kVectors, typename In, typename D, typename Rule>
HWY_INLINE void CombineAt(D d, const StencilTaps& taps, const Rule& rule, int64_t i) {
  const auto lanes = static_cast<int64_t>(hn::MaxLanes(d));
  hn::Vec<D> totals[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) totals[v] = hn::Set(d, rule.start);
  for (int tap = 0; tap < taps.count; ++tap) {
    const In* from = reinterpret_cast<const In*>(taps.at(tap)) + i;
    const auto weight = hn::Set(d, rule.Weight(taps, tap));
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = rule.Add(totals[v], LoadTap(d, from + v * lanes), weight);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) rule.Store(d, totals[v], i + v * lanes);
}

// The last step overlaps the one before it.
template <int kVectors, typename In, typename D, typename Rule>
HWY_INLINE void CombineBy(D d, const StencilTaps& taps, const Rule& rule, int64_t count) {
  const auto step = static_cast<int64_t>(kVectors * hn::MaxLanes(d));
  for (int64_t i = 0; i < count; i += step) {
    CombineAt<kVectors, In>(d, taps, rule, HWY_MIN(i, count - step));
  }
}

// The arguments are copies, so that no store of bytes can be thought to change them.
template <typename In, typename Rule>
void CombineTaps(const StencilTaps taps, const Rule rule, int64_t count) {
  using Lane = typename Rule::Lane;
  if (count >= 8 * kLanes<Lane>) return CombineBy<8, In>(Tag<Lane>(), taps, rule, count);
  if (count >= kLanes<Lane>) return CombineBy<1, In>(Tag<Lane>(), taps, rule, count);
  CombineBy<1, In>(hn::CappedTag<Lane, 1>(), taps, rule, count);
}

void SumTapsOn(DType type, const StencilTaps& taps, float bias, void* out, int64_t count) {
  if (type == DType::kFloat64) {
    return CombineTaps<double>(taps, Summing<double>{bias, static_cast<double*>(out)}, count);
  }
  const Summing<float> rule{bias, static_cast<float*>(out)};
  if (type == DType::kUInt8) return CombineTaps<uint8_t>(taps, rule, count);
  CombineTaps<float>(taps, rule, count);
}

template <typename T>
void PickAs(bool largest, const StencilTaps& taps, void* out, int64_t count) {
  using Limits = std::numeric_limits<T>;
  constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr T kLowest = Limits::has_infinity ? -kHighest : Limits::lowest();
  T* const results = static_cast<T*>(out);
  if (largest) return CombineTaps<T>(taps, Picking<T, true>{{kLowest, results}}, count);
  CombineTaps<T>(taps, Picking<T, false>{{kHighest, results}}, count);
}

void PickOfTapsOn(DType type, bool largest, const StencilTaps& taps, void* out, int64_t count) {
  if (type == DType::kUInt8) return PickAs<uint8_t>(largest, taps, out, count);
  if (type == DType::kFloat32) return PickAs<float>(largest, taps, out, count);
  if (type == DType::kFloat64) return PickAs<double>(largest, taps, out, count);
  if (type == DType::kInt64) return PickAs<int64_t>(largest, taps, out, count);
  PickAs<uint64_t>(largest, taps, out, count);
}

void SumByteTapsOn(const StencilTaps& taps, uint16_t* out, int64_t count) {
  CombineTaps<uint8_t>(taps, Summing<uint16_t>{0, out}, count);
}

void AverageTapsOn(const StencilTaps& taps, ByteDivisor divisor, uint8_t* out, int64_t count) {
  CombineTaps<uint16_t>(
      taps, Averaging{{divisor.half, nullptr}, divisor.factor, divisor.shift, out}, count);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(SumTapsOn);
HWY_EXPORT(PickOfTapsOn);
HWY_EXPORT(SumByteTapsOn);
HWY_EXPORT(AverageTapsOn);

void SumTaps(DType type, const StencilTaps& taps, float bias, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SumTapsOn)(type, taps, bias, out, count);
}

void PickOfTaps(DType type, bool largest, const StencilTaps& taps, void* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(PickOfTapsOn)(type, largest, taps, out, count);
}

// The factor is 2^bits / divisor, rounded up. The quotient is right while the sum times what that
// rounding added stays under 2^bits.
std::optional<ByteDivisor> ByteDivisor::For(int divisor) {
  const int shift = static_cast<int>(std::bit_width(static_cast<unsigned>(divisor - 1))) - 1;
  const int scale = 1 << (16 + shift);
  const int factor = (scale + divisor - 1) / divisor;
  if ((factor * divisor - scale) * (255 * divisor + divisor / 2) >= scale) return std::nullopt;
  return ByteDivisor{static_cast<uint16_t>(divisor / 2), static_cast<uint16_t>(factor), shift};
}

void SumByteTaps(const StencilTaps& taps, uint16_t* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SumByteTapsOn)(taps, out, count);
}

void AverageTaps(const StencilTaps& taps, ByteDivisor divisor, uint8_t* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(AverageTapsOn)(taps, divisor, out, count);
}

}  // namespace tensormill::cpu::simd
#endif
