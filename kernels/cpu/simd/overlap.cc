#include "kernels/cpu/simd/overlap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/overlap.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

bool OverlapsAnyOn(const BoxList& list, const Rectangle& box, uint32_t group, float threshold) {
// Highway's portable x / 0 is 0 in version 1.2.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  for (int64_t i = 0; i < list.count; ++i) {
    if (list.groups[i] == group && box.Overlaps(list.At(i), threshold)) return true;
  }
#else
  const Tag<float> d;
  const Vec<float> area = Splat(box.Area());
  // What Min and Max make of a NaN does not matter, since an area is then NaN.
  const auto shared = [](Vec<float> low, Vec<float> high, float own_low, float own_high) HWY_ATTR {
    const Vec<float> side = hn::Min(high, Splat(own_high)) - hn::Max(low, Splat(own_low));
    return hn::IfThenElseZero(side > Splat(0.0F), side);
  };
  for (int64_t i = 0; i < list.count; i += kLanes<float>) {
    const Vec<float> x0 = hn::LoadU(d, list.corners[0] + i);
    const Vec<float> y0 = hn::LoadU(d, list.corners[1] + i);
    const Vec<float> x1 = hn::LoadU(d, list.corners[2] + i);
    const Vec<float> y1 = hn::LoadU(d, list.corners[3] + i);
    const Vec<float> both = shared(x0, x1, box.x0, box.x1) * shared(y0, y1, box.y0, box.y1);
    const auto overlaps = both / (area + (x1 - x0) * (y1 - y0) - both) > Splat(threshold);
    const auto same = hn::RebindMask(d, LoadWidened<uint32_t>(list.groups + i) == Splat(group));
    const uint64_t found = MaskBits(d, hn::And(overlaps, same));
    if (found != 0) return i + __builtin_ctzll(found) < list.count;
  }
#endif
  return false;
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(OverlapsAnyOn);

bool OverlapsAny(const BoxList& list, const Rectangle& box, uint32_t group, float threshold) {
  return HWY_DYNAMIC_DISPATCH(OverlapsAnyOn)(list, box, group, threshold);
}

}  // namespace tensormill::cpu::simd
#endif
