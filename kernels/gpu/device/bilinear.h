// Elements of a bilinear resize, computed where they are needed.
#pragma once

#include <cstdint>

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

  // Of the result, from some row down.
  template <typename Real>
  struct Column {
    const Real* source;  // in its plane's first row
    Real across;
    const Real* firsts;
    const Real* weights;
  };

  template <typename Real>
  struct Pair {
    Real left;
    Real right;
  };

  // A few elements down a column, with the taps that they have in every plane.
  template <typename Real, int kCount>
  struct Strip {
    static constexpr int kAtOnce = kCount / 3 + 1;  // source rows; all, in a threefold growth

    Column<Real> column;
    int row;   // of the source, above the first element
    int rows;  // that its elements lie between, or 0 if they are too many, as in shrinking
    int uppers[kCount];  // where the row above each element is among the block's resized ones
    Real weights[kCount];
    Pair<Real> pairs[kAtOnce];  // of the first rows, loaded ahead
  };

  TM_PORTABLE int64_t width() const { return width_.value(); }
  TM_PORTABLE int64_t plane() const { return width() * height_.value(); }
  TM_PORTABLE int64_t source_plane() const { return int64_t{source_height_} * source_width_; }

  // The bits of the elements at positions `first`, `first + step` and so on.
  template <typename Real, typename Word, int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid, Word (&words)[kCount]) const {
    TM_NO_UNROLL
    for (int done = 0; done < kCount; ++done) {
      Real next = 0;
      if (valid(done)) {
        const Column<Real> column = Find<Real>(first + done * step);
        next = Between(column, static_cast<int>(*column.firsts), *column.weights);
      }
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        words[i] = i + 1 < kCount ? words[(i + 1) % kCount] : BitsOf(next);
      }
    }
  }

  // The valid elements, of which there must be one, are in one plane.
  template <typename Real, int kCount>
  TM_DEVICE Strip<Real, kCount> FindStrip(int64_t first, FirstFew valid) const {
    Strip<Real, kCount> strip{Find<Real>(first)};
    strip.row = static_cast<int>(*strip.column.firsts);
    uint32_t last = 0;
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t upper = valid(i) ? static_cast<int>(strip.column.firsts[i]) - strip.row : 0;
      last = Larger(last, upper);
      strip.uppers[i] = static_cast<int>(upper * kBlockThreads + ThreadIndex());
      strip.weights[i] = valid(i) ? strip.column.weights[i] : 0;
    }
    if (last < kCount && source_plane() <= INT32_MAX) {
      strip.rows = static_cast<int>(last) + 2;
      ReadRows(strip, strip.row);
    }
    return strip;
  }

  // Much quicker than the other form, since elements share source rows once those are resized.
  // It then moves the strip on by `source_step` elements, to another plane or not at all.
  template <typename Real, typename Word, int kCount>
  TM_DEVICE void Load(Strip<Real, kCount>& strip, FirstFew valid, int64_t source_step,
                      Word (&words)[kCount]) const {
    Column<Real>& column = strip.column;
    if (strip.rows == 0) {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const int row = valid(i) ? static_cast<int>(column.firsts[i]) : strip.row;
        words[i] = BitsOf(Between(column, row, strip.weights[i]));
      }
      column.source += source_step;
      return;
    }
    // Each thread has its own column of this, which unlike registers it can index.
    constexpr int kAtOnce = Strip<Real, kCount>::kAtOnce;
    TM_SHARED Real resized[3 * kAtOnce * kBlockThreads];
    const auto keep = [&](int first) {
      TM_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        resized[(first + i) * kBlockThreads + ThreadIndex()] = Along(column, strip.pairs[i]);
    };
    keep(0);
    TM_NO_UNROLL
    for (int done = kAtOnce; done < strip.rows; done += kAtOnce) {
      ReadRows(strip, Smaller(strip.row + done, source_height_ - 1));
      keep(done);
    }
    column.source += source_step;
    ReadRows(strip, strip.row);
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Real* upper = resized + strip.uppers[i];
      words[i] = BitsOf(Blend(upper[0], upper[kBlockThreads], strip.weights[i]));
    }
  }

 private:
  TM_DEVICE static uint32_t BitsOf(float value) { return BitCast<uint32_t>(value); }
  TM_DEVICE static uint64_t BitsOf(double value) { return BitCast<uint64_t>(value); }

  TM_DEVICE int Below(int row) const { return Smaller(row + 1, source_height_ - 1); }

  template <typename Real, typename Offset>
  TM_DEVICE static Pair<Real> Read(const Column<Real>& column, Offset offset) {
    const Real* first = column.source + offset;
    return {first[0], column.across == 0 ? 0 : first[1]};
  }

  // The source's last row stands for any after it.
  template <typename Real, int kCount>
  TM_DEVICE void ReadRows(Strip<Real, kCount>& strip, uint32_t first) const {
    const auto width = static_cast<uint32_t>(source_width_);
    uint32_t offset = first * width;
    TM_UNROLL
    for (Pair<Real>& pair : strip.pairs) {
      pair = Read(strip.column, offset);
      offset = Smaller(offset + width, (source_height_ - 1) * width);
    }
  }

  template <typename Real>
  TM_DEVICE static Real Along(const Column<Real>& column, Pair<Real> pair) {
    return Blend(pair.left, pair.right, column.across);
  }

  template <typename Real>
  TM_DEVICE Real Between(const Column<Real>& column, int row, Real weight) const {
    const Real upper = Along(column, Read(column, int64_t{row} * source_width_));
    const int lower = weight == 0 ? row : Below(row);
    return Blend(upper, Along(column, Read(column, int64_t{lower} * source_width_)), weight);
  }

  template <typename Real>
  TM_DEVICE Column<Real> Find(int64_t position) const {
    const auto x = static_cast<int>(width_.Split(position));
    const auto y = static_cast<int>(height_.Split(position));
    const auto* taps = static_cast<const Real*>(taps_);
    const Real* firsts = taps + 2 * width() + y;
    const Real* plane =
        static_cast<const Real*>(source_) + position * source_height_ * source_width_;
    return {plane + static_cast<int>(taps[x]), taps[width() + x], firsts, firsts + height_.value()};
  }

  const void* source_;
  const void* taps_;
  Divisor width_;
  Divisor height_;
  int source_width_;
  int source_height_;
};

}  // namespace tensormill::gpu
