// Deals a tensor's positions out to threads, a run to each.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// The positions form groups of `span`, which no run leaves. A run has `length` positions that are
// `step` apart, and neighbouring threads take neighbouring positions.
class Runs {
 public:
  struct Run {
    int64_t group;
    int64_t first;  // within the group
    FirstFew valid;
  };

  Runs(int64_t groups, int64_t span, int64_t step, int length)
      : groups_(groups),
        span_(span),
        length_(length),
        step_(step),
        bands_(DivideUp(span, step * length)) {}

  int64_t blocks() const {
    return DivideUp(groups_ * bands_.value() * step_.value(), kBlockThreads);
  }
  TM_PORTABLE int64_t step() const { return step_.value(); }
  TM_PORTABLE int64_t span() const { return span_; }

  // It has no valid position if the thread has none.
  TM_DEVICE Run OfThread(int64_t block) const {
    int64_t group = ItemOfThread(block);
    int64_t first = step_.Split(group);
    first += bands_.Split(group) * length_ * step();
    if (group >= groups_ || first >= span_) return {0, 0, {0}};
    if (first + (length_ - 1) * step() < span_) return {group, first, {length_}};
    return {group, first, {static_cast<int>(step_.Divide(span_ - 1 - first)) + 1}};
  }

 private:
  int64_t groups_;
  int64_t span_;
  int length_;
  Divisor step_;
  Divisor bands_;
};

}  // namespace tensormill::gpu
