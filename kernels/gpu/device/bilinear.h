// Elements of a bilinear resize, computed where they are needed.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"
#include "kernels/ops/resize/bilinear.h"

namespace tensormill::gpu {

class Bilinear {
 public:
  Bilinear() = default;
  Bilinear(const BilinearPlan& plan, const void* source, const void* taps)
      : source_(source),
        taps_(taps),
        plane_(int64_t{plan.height} * plan.width),
        width_(plan.width),
        height_(plan.height),
        source_width_(plan.source_width),
        source_plane_(int64_t{plan.source_height} * plan.source_width) {}

  // The bits of the elements at positions `first`, `first + step` and so on. Steps of whole planes
  // are the quick ones, since they share their taps.
  template <typename Real, typename Word, int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid, Word (&words)[kCount]) const {
    using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
    int64_t planes = step;
    if (plane_.Split(planes) == 0) {
      const Corners<Real> corners = Find<Real>(first);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (valid(i)) words[i] = BitCast<Bits>(corners.Blended(i * planes * source_plane_));
      }
      return;
    }
    TM_NO_UNROLL
    for (int done = 0; done < kCount; ++done) {
      const Real next = valid(done) ? Find<Real>(first + done * step).Blended(0) : 0;
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        words[i] = i + 1 < kCount ? words[(i + 1) % kCount] : BitCast<Bits>(next);
      }
    }
  }

 private:
  template <typename Real>
  struct Corners {
    TM_DEVICE Real Blended(int64_t offset) const {
      const Real* upper = first + offset;
      const Real* lower = upper + below;
      return Blend(Blend(upper[0], upper[beside], across), Blend(lower[0], lower[beside], across),
                   down);
    }

    const Real* first;
    int beside;
    int below;
    Real across;
    Real down;
  };

  template <typename Real>
  TM_DEVICE Corners<Real> Find(int64_t position) const {
    int64_t y = plane_.Split(position);
    const int64_t x = width_.Split(y);
    const Real* column = static_cast<const Real*>(taps_) + x;
    const Real* row = static_cast<const Real*>(taps_) + 2 * width_.value() + y;
    const Real across = column[width_.value()];
    const Real down = row[height_];
    const int64_t offset = position * source_plane_ +
                           int64_t{static_cast<int>(*row)} * source_width_ +
                           static_cast<int>(*column);
    return {static_cast<const Real*>(source_) + offset, across == 0 ? 0 : 1,
            down == 0 ? 0 : source_width_, across, down};
  }

  const void* source_;
  const void* taps_;
  Divisor plane_;
  Divisor width_;
  int height_;
  int source_width_;
  int64_t source_plane_;
};

}  // namespace tensormill::gpu
