// Four vectors that go through each operation side by side. In a long formula, one vector alone
// would wait for each of its instructions.
#if defined(TENSORMILL_SIMD_FOUR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORMILL_SIMD_FOUR_INL_H_
#undef TENSORMILL_SIMD_FOUR_INL_H_
#else
#define TENSORMILL_SIMD_FOUR_INL_H_
#endif

#include <cstdint>

#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {

template <typename T>
struct Four {
  static constexpr int64_t kCount = 4 * kLanes<T>;

  Four() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): so that one formula serves numbers and vectors
  HWY_INLINE Four(T value) : v{Splat(value), Splat(value), Splat(value), Splat(value)} {}

  // Vector i is make(i).
  template <typename Make>
  static HWY_INLINE Four Of(const Make& make) {
    Four four;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) four.v[i] = make(i);
    return four;
  }

  static HWY_INLINE Four Load(const T* from) {
    return Of([&](int i) HWY_ATTR { return hn::LoadU(Tag<T>(), from + i * kLanes<T>); });
  }
  HWY_INLINE void Store(T* to) const {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) hn::StoreU(v[i], Tag<T>(), to + i * kLanes<T>);
  }

  template <typename Other>
  HWY_INLINE Four<Other> As() const {
    return Four<Other>::Of([&](int i) HWY_ATTR { return hn::BitCast(Tag<Other>(), v[i]); });
  }
  HWY_INLINE bool AllBelow(T limit) const {
    return hn::AllTrue(Tag<T>(), hn::Max(hn::Max(v[0], v[1]), hn::Max(v[2], v[3])) < Splat(limit));
  }

  HWY_INLINE Four operator+(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] + b.v[i]; });
  }
  HWY_INLINE Four operator-(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] - b.v[i]; });
  }
  HWY_INLINE Four operator*(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] * b.v[i]; });
  }
  HWY_INLINE Four operator/(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] / b.v[i]; });
  }
  HWY_INLINE Four operator&(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] & b.v[i]; });
  }
  HWY_INLINE Four operator^(const Four& b) const {
    return Of([&](int i) HWY_ATTR { return v[i] ^ b.v[i]; });
  }
  HWY_INLINE Four operator<<(int bits) const {
    return Of([&](int i) HWY_ATTR { return hn::ShiftLeftSame(v[i], bits); });
  }
  HWY_INLINE Four operator>>(int bits) const {
    return Of([&](int i) HWY_ATTR { return hn::ShiftRightSame(v[i], bits); });
  }
  HWY_INLINE Four MulAdd(const Four& b, const Four& c) const {
    return Of([&](int i) HWY_ATTR { return hn::MulAdd(v[i], b.v[i], c.v[i]); });
  }

  Vec<T> v[4];
};

}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
