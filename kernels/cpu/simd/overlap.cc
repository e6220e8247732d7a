#include "kernels/cpu/simd/overlap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/overlap.cc"
#include "hwy/foreach_target.h"
// This is read once for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

Rivals CountRivalsOn(const PickedBoxes& given, Rectangle box, int64_t its_class,
                     bool across_classes, float threshold) {
  const PickedBoxes picked = given;
  const int any_class = across_classes ? 1 : 0;
  int overlapping = 0;
  int of_its_class = 0;
#pragma omp simd reduction(+ : overlapping, of_its_class)
  for (int64_t i = 0; i < picked.count; ++i) {
    const int same = picked.classes[i] == its_class ? 1 : 0;
    const bool overlaps = box.Overlaps(
        {picked.corners[0][i], picked.corners[1][i], picked.corners[2][i], picked.corners[3][i]},
        threshold);
    overlapping += overlaps ? same | any_class : 0;
    of_its_class += same;
  }
  return {overlapping, of_its_class};
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(CountRivalsOn);

Rivals CountRivals(const PickedBoxes& picked, const Rectangle& box, int64_t its_class,
                   bool across_classes, float threshold) {
  return HWY_DYNAMIC_DISPATCH(CountRivalsOn)(picked, box, its_class, across_classes, threshold);
}

}  // namespace tensormill::cpu::simd
#endif
