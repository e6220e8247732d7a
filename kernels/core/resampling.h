// Which pixels of a frame make each pixel of a resized crop, for every back end.
//
// A pixel whose centre lies outside the frame or the letterbox is padding. The others use only
// pixels that are in both the crop and the frame. Crops are data, so any numbers must be safe.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/plans.h"

namespace tensormill {

// The frame's pixels from `first` to `last` along one axis. Their weights add up to 1.
struct Taps {
  int first;
  int last;
  float first_weight;
  float middle_weight;  // of each pixel between the two
  float last_weight;
};

// The same for a convolution, whose weights are still to be divided by their sum. It takes a pass
// for each axis, and both clamp to [0, 255]. Pillow does that, and it shows at sharp edges.
struct Support {
  // A triangle, or Keys's cubic with a = -1/2.
  TM_PORTABLE float Weight(int pixel) const {
    const float t = std::fabs(first_distance + static_cast<float>(pixel - first) * step);
    if (!cubic) return t < 1 ? 1 - t : 0;
    if (t < 1) return 1 + t * t * (1.5F * t - 2.5F);
    return t < 2 ? 0.5F * (1 - t) * (2 - t) * (2 - t) : 0;
  }

  int first;
  int last;
  float first_distance;  // from the centre, in units of the filter
  float step;
  bool cubic;
};

// One axis of one crop.
class Resampler {
 public:
  Resampler() = default;
  // Frame pixels [start, start + length) become `size` pixels, from `margin` on. That is negative
  // where they are more than the image holds.
  TM_PORTABLE Resampler(int64_t start, int64_t length, int frame_size, int size, int margin)
      : start_(static_cast<double>(start)),
        length_(static_cast<double>(length)),
        size_(size),
        low_(start < 0 ? 0 : start_),
        high_(start + length < frame_size ? start_ + length_ : frame_size),
        margin_(margin) {
    if (low_ >= high_) return;
    const auto first_from = [&](double edge) {
      return margin +
             static_cast<int>(std::ceil((2 * size_ * (edge - start_) - length_) / (2 * length_)));
    };
    begin_ = first_from(low_);
    end_ = first_from(high_);
  }

  TM_PORTABLE int margin() const { return margin_; }
  TM_PORTABLE int size() const { return static_cast<int>(size_); }
  TM_PORTABLE double lost() const { return length_ - size_; }

  // The pixels that are not padding. They may reach beyond the image.
  TM_PORTABLE int begin() const { return begin_; }
  TM_PORTABLE int end() const { return end_; }
  TM_PORTABLE bool Covers(int pixel) const { return begin_ <= pixel && pixel < end_; }
  TM_PORTABLE bool CoversAny(int from, int to) const {
    return begin_ < end_ && begin_ < to && from < end_;
  }

  // The products are exact and only the quotients round, so no pixel falls on an edge's wrong side.
  TM_PORTABLE Taps At(int pixel, Filter filter) const {
    const double i = pixel - margin_;
    if (filter == Filter::kArea) {
      const double from = Clamped(start_ + i * length_ / size_, high_);
      const double to = Clamped(start_ + (i + 1) * length_ / size_, high_);
      const auto first = static_cast<int>(from);
      const int last = static_cast<int>(std::ceil(to)) - 1;
      if (last <= first) return {first, first, 1, 0, 0};
      const double share = 1 / (to - from);
      return {first, last, static_cast<float>((first + 1 - from) * share),
              static_cast<float>(share), static_cast<float>((to - last) * share)};
    }
    const double along = (i + 0.5) * length_ / size_;
    if (filter == Filter::kNearest) {
      const auto nearest = static_cast<int>(start_ + std::floor(along));
      return {nearest, nearest, 1, 0, 0};
    }
    const double place = Clamped(start_ + along - 0.5, high_ - 1);
    const auto first = static_cast<int>(place);
    const auto rest = static_cast<float>(place - first);
    return {first, rest > 0 ? first + 1 : first, 1 - rest, 0, rest};
  }

  TM_PORTABLE Support SupportOf(int pixel, const ImagePlan& plan) const {
    const double centre = start_ + (pixel - margin_ + 0.5) * length_ / size_;
    const double radius = Radius(plan);
    const auto first = static_cast<int>(Clamped(centre - radius + 0.5, high_));
    const auto end = static_cast<int>(Clamped(centre + radius + 0.5, high_));
    const double step = 1 / Widening(plan);
    return {first, end - 1, static_cast<float>((first + 0.5 - centre) * step),
            static_cast<float>(step), plan.filter == Filter::kBicubic};
  }
  // No Support has more pixels.
  TM_PORTABLE int WidestSupport(const ImagePlan& plan) const {
    return static_cast<int>(std::fmin(2 * Radius(plan) + 2, high_ - low_));
  }

 private:
  TM_PORTABLE double Widening(const ImagePlan& plan) const {
    return plan.antialias && length_ > size_ ? length_ / size_ : 1;
  }
  TM_PORTABLE double Radius(const ImagePlan& plan) const {
    return (plan.filter == Filter::kBicubic ? 2 : 1) * Widening(plan);
  }
  TM_PORTABLE double Clamped(double place, double highest) const {
    return place < low_ ? low_ : place > highest ? highest : place;
  }

  double start_ = 0;
  double length_ = 0;
  double size_ = 0;
  double low_ = 0;  // the crop's part of the frame is [low_, high_)
  double high_ = 0;
  int margin_ = 0;
  int begin_ = 0;
  int end_ = 0;
};

struct Resampling {
  // A crop that is empty, has a corner that is NaN or beyond 2^30, or would be scaled past
  // kMaxScaledSide, is all padding.
  TM_PORTABLE static Resampling Of(const ImagePlan& plan, const void* crops, int64_t image) {
    int64_t corners[4] = {0, 0, plan.frame_width, plan.frame_height};
    const int64_t crop = image / plan.crops * plan.crop_frame_stride + image % plan.crops * 4;
    for (int i = 0; crops != nullptr && i < 4; ++i) {
      const double corner = std::rint(LoadAs<double>(plan.crop_type, crops, crop + i));
      if (!(std::fabs(corner) <= 0x1p30)) return {};
      corners[i] = static_cast<int64_t>(corner);
    }
    const int64_t across = corners[2] - corners[0];
    const int64_t down = corners[3] - corners[1];
    if (across <= 0 || down <= 0) return {};

    if (plan.shorter_side != 0) {
      // As torchvision computes it: the longer side is rounded down.
      const int64_t shorter = across < down ? across : down;
      const int64_t width = plan.shorter_side * across / shorter;
      const int64_t height = plan.shorter_side * down / shorter;
      if (width > kMaxScaledSide || height > kMaxScaledSide) return {};
      return {Middle(corners[0], across, plan.frame_width, static_cast<int>(width), plan.width),
              Middle(corners[1], down, plan.frame_height, static_cast<int>(height), plan.height)};
    }
    // As Ultralytics computes it, since detectors were trained that way: halves go to even.
    const double scale = std::fmin(plan.width / static_cast<double>(across),
                                   plan.height / static_cast<double>(down));
    const auto scaled = [scale](int64_t length) {
      return static_cast<int>(std::fmax(std::rint(static_cast<double>(length) * scale), 1.0));
    };
    const int width = plan.letterbox ? scaled(across) : plan.width;
    const int height = plan.letterbox ? scaled(down) : plan.height;
    return {{corners[0], across, plan.frame_width, width, (plan.width - width) / 2},
            {corners[1], down, plan.frame_height, height, (plan.height - height) / 2}};
  }

  // What is cut off in front is half of the excess, with halves to even.
  TM_PORTABLE static Resampler Middle(int64_t start, int64_t length, int frame_size, int size,
                                      int room) {
    const int margin =
        size <= room ? (room - size) / 2 : -static_cast<int>(std::rint((size - room) / 2.0));
    return {start, length, frame_size, size, margin};
  }

  // Whether a convolution runs down the columns before it runs along the rows. Only a cubic shows
  // the order. Pillow 13 does so where the height loses over twice as many pixels as the width.
  TM_PORTABLE bool GoesDownFirst(const ImagePlan& plan) const {
    return plan.filter == Filter::kBicubic && rows.lost() > 0 && rows.lost() > 2 * columns.lost();
  }

  // Where the crop lies in its image, or zeros if that is all padding.
  TM_PORTABLE void WriteWindow(const ImagePlan& plan, float* window) const {
    const bool seen = columns.CoversAny(0, plan.width) && rows.CoversAny(0, plan.height);
    const int corners[4] = {columns.margin(), rows.margin(), columns.margin() + columns.size(),
                            rows.margin() + rows.size()};
    for (int i = 0; i < 4; ++i) window[i] = seen ? static_cast<float>(corners[i]) : 0;
  }

  Resampler columns;
  Resampler rows;
};

}  // namespace tensormill
