// Image: a strip of a row at a time. The frame's rows are blended first, since that reads memory in
// order; then columns, which leaves only the result's pixels for the colour conversion.
#include <algorithm>

#include "kernels/cpu/box.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/pixels.h"

namespace tensormill::cpu {
namespace {

using simd::kStripPixels;

// Columns [left, left + kStripPixels) of one image. It holds its buffers, so it lives on the stack.
class Strip {
 public:
  Strip(const ImagePlan& plan, const KernelArgs& args, int64_t image, const Resampling& resampling,
        int left)
      : plan_(plan),
        rows_(resampling.rows),
        frame_(static_cast<const uint8_t*>(args.in[0]) + image / plan.crops * plan.frame_stride),
        image_(static_cast<char*>(args.out[0]) + image * plan.channel_count * plan.height *
                                                     plan.width * ElementBytes(plan.output_type)),
        left_(left),
        width_(std::min(kStripPixels, plan.width - left)),
        margin_(std::clamp(resampling.columns.begin() - left, 0, width_)),
        covered_(std::clamp(resampling.columns.end() - left, margin_, width_) - margin_) {
    for (int i = 0; i < covered_; ++i) {
      taps_[i] = resampling.columns.At(left + margin_ + i, plan.filter);
      in_pairs_ &= taps_[i].last <= taps_[i].first + 1;
    }
    if (covered_ == 0 || !in_pairs_) return;
    // The chroma planes are alike, so they share a table.
    for (int p = 0; p < std::min(plan.plane_count, 2); ++p) {
      for (int i = 0; i < RoundUp(covered_, simd::kBlendSlack); ++i) {
        const Taps& taps = taps_[std::min(i, covered_ - 1)];
        pairs_[p].first[i] = PlaceOf(plan.planes[p], taps.first);
        pairs_[p].last[i] = PlaceOf(plan.planes[p], taps.last);
        pairs_[p].last_weight[i] = taps.last_weight;
      }
    }
  }

  void MakeRow(int y) {
    const int covered = rows_.Covers(y) ? covered_ : 0;
    const int sample_count = covered > 0 ? Resample(y) : 0;
    const float* const samples[] = {samples_[0], samples_[1], samples_[2]};
    const int64_t pixel = int64_t{y} * plan_.width + left_;
    const int64_t area = int64_t{plan_.height} * plan_.width;
    const bool planar = !plan_.channels_last || plan_.channel_count == 1;
    const bool direct = planar && plan_.output_type == DType::kFloat32;
    const int bytes = ElementBytes(plan_.output_type);
    for (int c = 0; c < plan_.channel_count; ++c) {
      const ImagePlan::Channel& channel = plan_.channels[c];
      char* place =
          planar ? image_ + (c * area + pixel) * bytes : typed_ + int64_t{c} * width_ * bytes;
      float* levels = direct ? reinterpret_cast<float*>(place) : levels_;
      simd::PadLevels(channel.padding, margin_, levels);
      if (covered > 0) simd::MixChannel(channel, samples, sample_count, covered, levels + margin_);
      simd::PadLevels(channel.padding, width_ - margin_ - covered, levels + margin_ + covered);
      if (direct) continue;
      simd::Cast(DType::kFloat32, levels, plan_.output_type, place, width_,
                 {.round_nearest = true});
    }
    if (planar) return;
    Box interleaving(bytes);
    interleaving.Add(width_, 1, 3);
    interleaving.Add(3, width_, 1);
    interleaving.Copy(typed_, image_ + pixel * 3 * bytes);
  }

 private:
  // Where the frame's column is in `blended_`.
  int PlaceOf(const ImagePlan::Plane& plane, int x) const {
    return ((x >> plane.shift) - (taps_[0].first >> plane.shift)) * plane.samples;
  }

  // Fills `samples_`, and returns how many of its arrays.
  int Resample(int y) {
    const Taps rows = rows_.At(y, plan_.filter);
    int filled = 0;
    for (int p = 0; p < plan_.plane_count; ++p) {
      const ImagePlan::Plane& plane = plan_.planes[p];
      const int start = (taps_[0].first >> plane.shift) * plane.samples;
      const int count = PlaceOf(plane, taps_[covered_ - 1].last) + plane.samples;
      simd::BlendRows(frame_ + plane.offset + start, plane.row_stride, plane.shift, rows, count,
                      blended_);
      for (int s = 0; s < plane.samples; ++s, ++filled) {
        if (in_pairs_) {
          simd::BlendColumns(blended_ + s, pairs_[std::min(p, 1)], covered_, samples_[filled]);
        } else {
          AverageColumns(plane, blended_ + s, samples_[filled]);
        }
      }
    }
    return filled;
  }

  void AverageColumns(ImagePlan::Plane plane, const float* row, float* samples) const {
    const int origin = (taps_[0].first >> plane.shift) * plane.samples;
    const auto at = [&](int x) { return row[(x >> plane.shift) * plane.samples - origin]; };
    for (int i = 0; i < covered_; ++i) {
      const Taps taps = taps_[i];
      double middle = 0;
      for (int x = taps.first + 1; x < taps.last; ++x) middle += at(x);
      samples[i] = at(taps.first) * taps.first_weight + at(taps.last) * taps.last_weight +
                   static_cast<float>(middle) * taps.middle_weight;
    }
  }

  const ImagePlan& plan_;
  const Resampler rows_;
  const uint8_t* const frame_;
  char* const image_;
  const int left_;
  const int width_;
  const int margin_;   // pixels of padding on the left
  const int covered_;  // pixels after those that are not padding
  bool in_pairs_ = true;
  Taps taps_[kStripPixels];
  simd::ColumnPairs pairs_[2];
  alignas(64) float samples_[3][kStripPixels];
  alignas(64) float levels_[kStripPixels];
  alignas(64) char typed_[3 * kStripPixels * sizeof(double)];
  alignas(64) float blended_[3 * kMaxImageSide + simd::kBlendSlack];
};

}  // namespace

const char* Run(const ImagePlan& plan, const KernelArgs& args, Context& context) {
  const int64_t rows_read =
      plan.filter == Filter::kArea ? CeilDiv(plan.frame_height, plan.height) : 1;
  const int64_t row_bytes =
      rows_read * plan.frame_width + int64_t{8} * plan.width * plan.channel_count;
  const int64_t rows = plan.frames * plan.crops * plan.height;
  context.ParallelFor(rows, row_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin / plan.height; image * plan.height < end; ++image) {
      const Resampling resampling = Resampling::Of(plan, args.in[1], image);
      const auto top = static_cast<int>(std::max<int64_t>(begin - image * plan.height, 0));
      const int64_t bottom = std::min<int64_t>(end - image * plan.height, plan.height);
      for (int left = 0; left < plan.width; left += kStripPixels) {
        Strip strip(plan, args, image, resampling, left);
        for (int y = top; y < bottom; ++y) strip.MakeRow(y);
      }
    }
  });
  return "simd.image";
}

}  // namespace tensormill::cpu
