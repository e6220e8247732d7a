// Ops for fold-inl.h whose terms are keys, and which keep the largest.
#if defined(TENSORMILL_SIMD_KEYS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORMILL_SIMD_KEYS_INL_H_
#undef TENSORMILL_SIMD_KEYS_INL_H_
#else
#define TENSORMILL_SIMD_KEYS_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "kernels/cpu/simd/fold.h"
#include "kernels/cpu/simd/keys.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {

template <typename Key>
struct Largest {
  using In = Key;
  using Lane = Key;
  using State = Key;
  static constexpr Key kIdentity = std::numeric_limits<Key>::min();
  static constexpr Key kTop = std::numeric_limits<Key>::max();
  static constexpr auto Join = Larger<Key>;

  template <typename V>
  static HWY_INLINE V Combine(V a, V b) {
    return hn::Max(a, b);
  }
};

template <typename Key>
struct IntegerKeys : Largest<Key> {
  explicit IntegerKeys(const Fold& fold) {
    const KeyRule& rule = fold.keys;
    const bool negates = rule.absolute && IsSigned(rule.type);
    const Key bias = negates || !IsSigned(rule.type) ? this->kIdentity : 0;
    negate_below = Splat<Key>(negates ? 0 : this->kIdentity);
    flips = Splat<Key>(rule.smallest ? ~bias : bias);
  }

  HWY_INLINE Vec<Key> Term(const Key* from, int64_t) const {
    const Vec<Key> x = LoadWidened<Key>(from);
    const Vec<Key> sign = hn::VecFromMask(Tag<Key>(), x < negate_below);
    return ((x ^ sign) - sign) ^ flips;
  }

  Vec<Key> negate_below;
  Vec<Key> flips;
};

// A float's bits, less the sign, are in the order of its magnitude, whatever its format.
template <typename Key, bool kSignedZeros>
struct FloatKeys : Largest<Key> {
  explicit FloatKeys(const Fold& fold) {
    const KeyRule& rule = fold.keys;
    const int fraction_bits = rule.type == DType::kBFloat16 ? 7
                              : sizeof(Key) == 2            ? 10
                              : sizeof(Key) == 4            ? 23
                                                            : 52;
    infinity = Splat<Key>(MaxKey(rule.type) >> fraction_bits << fraction_bits);
    kept = Splat<Key>(rule.absolute ? this->kTop : -1);
    flips = Splat<Key>(rule.smallest ? this->kIdentity : 0);
    nan_key = Splat<Key>(rule.nan_key);
  }

  HWY_INLINE Vec<Key> Term(const Key* from, int64_t) const {
    const Vec<Key> x = LoadWidened<Key>(from);
    const Vec<Key> magnitude = x & Splat(this->kTop);
    const Vec<Key> sign = hn::BroadcastSignBit((x & kept) ^ flips);
    const Vec<Key> key = kSignedZeros ? magnitude ^ sign : (magnitude ^ sign) - sign;
    return hn::IfThenElse(magnitude > infinity, nan_key, key);
  }

  Vec<Key> infinity;
  Vec<Key> kept;
  Vec<Key> flips;
  Vec<Key> nan_key;
};

// Returns `visit(std::type_identity<Op>())` for the Op that makes the rule's keys.
template <bool kSignedZeros, typename Visit>
HWY_INLINE auto WithKeys(const KeyRule& rule, const Visit& visit) {
  return WithWidth(ElementBytes(rule.type), [&](auto zero) HWY_ATTR {
    using Key = decltype(zero);
    if constexpr (sizeof(Key) > 1) {
      if (IsFloat(rule.type)) return visit(std::type_identity<FloatKeys<Key, kSignedZeros>>());
    }
    return visit(std::type_identity<IntegerKeys<Key>>());
  });
}

}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
