#include "kernels/cpu/simd/keys.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/keys.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/fold-inl.h"
#include "kernels/cpu/simd/keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename Op>
void MakeKeysWith(const Fold& fold, const void* elements, void* keys, int64_t count) {
  using Key = typename Op::Lane;
  const Op op(fold);
  const auto* in = static_cast<const Key*>(elements);
  auto* out = static_cast<Key*>(keys);
  int64_t i = 0;
  for (; i + kLanes<Key> <= count; i += kLanes<Key>) {
    Prefetch(in + i);
    hn::StoreU(op.Term(in + i, 0), Tag<Key>(), out + i);
  }
  if (i >= count) return;
  HWY_ALIGN Key rest[kLanes<Key>] = {};
  std::memcpy(rest, in + i, (count - i) * sizeof(Key));
  hn::Store(op.Term(rest, 0), Tag<Key>(), rest);
  std::memcpy(out + i, rest, (count - i) * sizeof(Key));
}

void MakeKeysOn(const KeyRule& rule, const void* elements, void* keys, int64_t count) {
  WithKeys<false>(rule, [&]<typename Op>(std::type_identity<Op>)
                            HWY_ATTR { MakeKeysWith<Op>({.keys = rule}, elements, keys, count); });
}

void RestoreElementsOn(const KeyRule& rule, void* keys, int64_t count) {
  // An integer's key is the integer with some bits flipped.
  if (!IsFloat(rule.type)) return MakeKeysOn(rule, keys, keys, count);
  WithWidth(ElementBytes(rule.type), [&](auto zero) HWY_ATTR {
    using Key = decltype(zero);
    const Key flips = rule.smallest ? Largest<Key>::kIdentity : 0;
    auto* x = static_cast<Key*>(keys);
    const int64_t n = count;
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) x[i] = (x[i] < 0 ? x[i] ^ Largest<Key>::kTop : x[i]) ^ flips;
  });
}

Fold LargestKeyFoldOn(const KeyRule& rule) {
  const auto fold_of = [&]<typename Op>(std::type_identity<Op>)
                           HWY_ATTR { return FoldOf<Op>(rule.type); };
  return WithKeys<true>(rule, fold_of);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(MakeKeysOn);
HWY_EXPORT(RestoreElementsOn);
HWY_EXPORT(LargestKeyFoldOn);

void MakeKeys(const KeyRule& rule, const void* elements, void* keys, int64_t count) {
  HWY_DYNAMIC_DISPATCH(MakeKeysOn)(rule, elements, keys, count);
}

void RestoreElements(const KeyRule& rule, void* keys, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RestoreElementsOn)(rule, keys, count);
}

Fold LargestKeyFold(const KeyRule& keys) {
  Fold fold = HWY_DYNAMIC_DISPATCH(LargestKeyFoldOn)(keys);
  fold.keys = keys;
  return fold;
}

}  // namespace tensormill::cpu::simd
#endif
