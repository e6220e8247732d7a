// One image's share of an NmsPlan. Every back end reads, compares and writes boxes with this code,
// in float32 with no fused operations, so all of them pick the same ones.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"

namespace tensormill {

struct Rectangle {
  TM_PORTABLE float Area() const { return (x1 - x0) * (y1 - y0); }

  // A NaN anywhere makes the ratio NaN, and so the answer false.
  TM_PORTABLE bool Overlaps(const Rectangle& other, float threshold) const {
    const float across = (x1 < other.x1 ? x1 : other.x1) - (x0 > other.x0 ? x0 : other.x0);
    const float down = (y1 < other.y1 ? y1 : other.y1) - (y0 > other.y0 ? y0 : other.y0);
    const float shared = (across > 0 ? across : 0) * (down > 0 ? down : 0);
    return shared / (Area() + other.Area() - shared) > threshold;
  }

  float x0;
  float y0;
  float x1;
  float y1;
};

class Detector {
 public:
  TM_PORTABLE Detector(const NmsPlan& plan, const KernelArgs& args, int64_t image)
      : plan_(plan),
        args_(args),
        image_(image),
        boxes_(Floats(NmsPlan::kBoxes)),
        scores_(Floats(NmsPlan::kScores)),
        first_id_(plan.images.Offset(NmsPlan::kClassIds, image)) {}

  TM_PORTABLE float score_threshold() const { return *Floats(NmsPlan::kScoreThreshold); }
  TM_PORTABLE float overlap_threshold() const { return *Floats(NmsPlan::kOverlapThreshold); }
  TM_PORTABLE const float* ScoresOf(int64_t row) const {
    return scores_ + row * plan_.class_stride;
  }

  // Never 0, and the larger for the higher score and then for the lower index.
  TM_PORTABLE static uint64_t Key(float score, int64_t candidate) {
    const auto bits = BitCast<uint32_t>(score + 0.0F);
    const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
    return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(candidate);
  }

  TM_PORTABLE int64_t ClassOf(uint64_t key) const {
    const void* ids = args_.in[NmsPlan::kClassIds];
    if (ids == nullptr) return RowOf(key);
    return LoadAs<int64_t>(plan_.id_type, ids, first_id_ + BoxOf(key) * plan_.id_stride);
  }

  TM_PORTABLE Rectangle RectangleOf(uint64_t key) const {
    const float* box = boxes_ + BoxOf(key) * plan_.box_stride;
    const int64_t step = plan_.coordinate_stride;
    Rectangle r{box[0], box[step], box[2 * step], box[3 * step]};
    if (plan_.box_form == BoxForm::kCenters) {
      r = {r.x0 - r.x1 / 2, r.y0 - r.y1 / 2, r.x0 + r.x1 / 2, r.y0 + r.y1 / 2};
    } else if (plan_.box_form == BoxForm::kXywh) {
      r = {r.x0, r.y0, r.x0 + r.x1, r.y0 + r.y1};
    }
    if (r.x0 > r.x1) r = {r.x1, r.y0, r.x0, r.y1};
    if (r.y0 > r.y1) r = {r.x0, r.y1, r.x1, r.y0};
    return r;
  }

  // Writes the `place`-th result, or with a key of 0 padding.
  TM_PORTABLE void Write(int64_t place, uint64_t key) const {
    place += image_ * plan_.max_total;
    if (auto* indices = static_cast<int64_t*>(args_.out[0])) {
      indices[place] = key == 0 ? -1 : int64_t{~static_cast<uint32_t>(key)};
    }
    if (args_.out[2] == nullptr) return;
    float* row = static_cast<float*>(args_.out[2]) + place * 6;
    if (key == 0) {
      for (int i = 0; i < 6; ++i) row[i] = 0;
      return;
    }
    const int64_t id = ClassOf(key);
    row[0] = plan_.id_type == DType::kUInt64 ? static_cast<float>(static_cast<uint64_t>(id))
                                             : static_cast<float>(id);
    row[1] = ScoresOf(RowOf(key))[BoxOf(key) * plan_.score_stride];
    const Rectangle r = RectangleOf(key);
    const int x = plan_.y_first ? 1 : 0;
    row[2 + x] = InWindow(r.x0, 0);
    row[3 - x] = InWindow(r.y0, 1);
    row[4 + x] = InWindow(r.x1, 0);
    row[5 - x] = InWindow(r.y1, 1);
  }

  TM_PORTABLE void WriteCount(int64_t count) const {
    if (auto* counts = static_cast<int64_t*>(args_.out[1])) counts[image_] = count;
  }

 private:
  TM_PORTABLE const float* Floats(int tensor) const {
    return static_cast<const float*>(args_.in[tensor]) + plan_.images.Offset(tensor, image_);
  }
  TM_PORTABLE uint32_t RowOf(uint64_t key) const {
    return ~static_cast<uint32_t>(key) / static_cast<uint32_t>(plan_.boxes);
  }
  TM_PORTABLE uint32_t BoxOf(uint64_t key) const {
    return ~static_cast<uint32_t>(key) % static_cast<uint32_t>(plan_.boxes);
  }

  TM_PORTABLE float InWindow(float place, int axis) const {
    if (args_.in[NmsPlan::kWindow] == nullptr) return place;
    const float* window = Floats(NmsPlan::kWindow) + axis * plan_.window_stride;
    const float share = (place - window[0]) / (window[2 * plan_.window_stride] - window[0]);
    return share < 0 ? 0 : share > 1 ? 1 : share;
  }

  const NmsPlan& plan_;
  const KernelArgs& args_;
  int64_t image_;
  const float* boxes_;
  const float* scores_;
  int64_t first_id_;
};

}  // namespace tensormill
