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
        width_(plan.width),
        height_(plan.height),
        source_width_(plan.source_width),
        source_height_(plan.source_height) {}

  TM_PORTABLE int64_t width() const { return width_.value(); }
  int64_t plane() const { return width() * height_.value(); }

  // The bits of the elements at positions `first`, `first + step` and so on. It is quickest down a
  // column, whose elements share their source rows once those have been resized.
  template <typename Real, typename Word, int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid, Word (&words)[kCount]) const {
    using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
    Column<Real> column = Find<Real>(first);
    if (step == width() && column.y + Smaller(valid.count, kCount) <= height_.value()) {
      // Ahead of the branches below, which would make each load wait for the one before.
      Real firsts[kCount];
      Real weights[kCount];
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        firsts[i] = i == 0 || valid(i) ? column.firsts[i] : firsts[i == 0 ? 0 : i - 1];
        weights[i] = valid(i) ? column.weights[i] : 0;
      }
      Real upper = 0;
      Real lower = Along(column, static_cast<int>(firsts[0]));
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (i == 0 || firsts[i] != firsts[i == 0 ? 0 : i - 1]) {
          const auto row = static_cast<int>(firsts[i]);
          upper =
              i == 0 || firsts[i] == firsts[i == 0 ? 0 : i - 1] + 1 ? lower : Along(column, row);
          lower = Along(column, Below(row));
        }
        words[i] = BitCast<Bits>(Blend(upper, lower, weights[i]));
      }
      return;
    }
    TM_NO_UNROLL
    for (int done = 0; done < kCount; ++done) {
      Real next = 0;
      if (valid(done)) {
        column = Find<Real>(first + done * step);
        const auto row = static_cast<int>(*column.firsts);
        next = Blend(Along(column, row), Along(column, Below(row)), *column.weights);
      }
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        words[i] = i + 1 < kCount ? words[(i + 1) % kCount] : BitCast<Bits>(next);
      }
    }
  }

 private:
  // Of the result, from row `y` down.
  template <typename Real>
  struct Column {
    const Real* source;  // in its plane's first row
    Real across;
    int y;
    const Real* firsts;
    const Real* weights;
  };

  TM_DEVICE int Below(int row) const { return Smaller(row + 1, source_height_ - 1); }

  template <typename Real>
  TM_DEVICE Real Along(const Column<Real>& column, int row) const {
    const Real* first = column.source + int64_t{row} * source_width_;
    return column.across == 0 ? first[0] : Blend(first[0], first[1], column.across);
  }

  template <typename Real>
  TM_DEVICE Column<Real> Find(int64_t position) const {
    const auto x = static_cast<int>(width_.Split(position));
    const auto y = static_cast<int>(height_.Split(position));
    const auto* taps = static_cast<const Real*>(taps_);
    const Real* firsts = taps + 2 * width() + y;
    const Real* plane =
        static_cast<const Real*>(source_) + position * source_height_ * source_width_;
    return {plane + static_cast<int>(taps[x]), taps[width() + x], y, firsts,
            firsts + height_.value()};
  }

  const void* source_;
  const void* taps_;
  Divisor width_;
  Divisor height_;
  int source_width_;
  int source_height_;
};

}  // namespace tensormill::gpu
