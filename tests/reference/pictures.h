// A tensor as a batch of pictures, for the ops that work on two of its axes.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/reference/tensor.h"

namespace tensormill::reference {

class Pictures {
 public:
  Pictures(const Tensor& x, bool channels_last)
      : channels_(channels_last ? x.shape().back() : 1),
        width_(x.shape()[x.rank() - (channels_last ? 2 : 1)]),
        height_(x.shape()[x.rank() - (channels_last ? 3 : 2)]) {
    for (int64_t i = 0, count = x.count(); i < count; ++i) values_.push_back(x.Get(i));
  }

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }
  int64_t RowOf(int64_t i) const { return i / channels_ / width_ % height_; }
  int64_t ColumnOf(int64_t i) const { return i / channels_ % width_; }
  // The element that lies so far below and to the right of element `i`, in the same picture.
  Real Beside(int64_t i, int64_t down, int64_t right) const {
    return values_[i + (down * width_ + right) * channels_];
  }

 private:
  int64_t channels_;
  int64_t width_;
  int64_t height_;
  std::vector<Real> values_;
};

}  // namespace tensormill::reference
