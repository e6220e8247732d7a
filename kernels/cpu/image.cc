// Image: a strip of a row at a time, resized before its colour is converted. Up to a shrinking of
// about four times, pixels are picked straight from the frame's bytes. Beyond that, rows are
// blended first, since that reads memory in order, and then columns. Wider filters are in
// image_convolver.h.
#include <algorithm>

#include "kernels/cpu/box.h"
#include "kernels/cpu/image_convolver.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/pixels.h"

namespace tensormill::cpu {
namespace {

using simd::kStripPixels;

const uint8_t* FrameOf(const ImagePlan& plan, const KernelArgs& args, int64_t image) {
  return static_cast<const uint8_t*>(args.in[0]) + image / plan.crops * plan.frame_stride;
}

// Up to `width` columns of one image, from `left` on. This class and the next hold their buffers,
// so they live on the stack.
class Strip {
 public:
  Strip(const ImagePlan& plan, const KernelArgs& args, int64_t image, const Resampler& columns,
        int left, int width)
      : plan_(plan),
        image_(static_cast<char*>(args.out[0]) + image * plan.channel_count * plan.height *
                                                     plan.width * ElementBytes(plan.output_type)),
        left_(left),
        width_(std::min(width, plan.width - left)),
        margin_(std::clamp(columns.begin() - left, 0, width_)),
        covered_(std::clamp(columns.end() - left, margin_, width_) - margin_) {}

  // The columns that are not padding.
  int first_covered() const { return left_ + margin_; }
  int covered() const { return covered_; }

  // `samples` has three arrays, of which the plan's planes fill one or all. Null means padding.
  void WriteRow(int y, const float* const* samples) {
    const int covered = samples != nullptr ? covered_ : 0;
    const int64_t pixel = int64_t{y} * plan_.width + left_;
    const int64_t area = int64_t{plan_.height} * plan_.width;
    const bool planar = !plan_.channels_last || plan_.channel_count == 1;
    const bool direct = planar && plan_.output_type == DType::kFloat32;
    const int bytes = ElementBytes(plan_.output_type);
    const auto place = [&](int c) {
      return planar ? image_ + (c * area + pixel) * bytes : typed_ + int64_t{c} * width_ * bytes;
    };
    float* mixed[3] = {};
    for (int c = 0; c < plan_.channel_count; ++c) {
      float* levels = direct ? reinterpret_cast<float*>(place(c)) : levels_[c];
      const float padding = plan_.channels[c].padding;
      simd::PadLevels(padding, margin_, levels);
      simd::PadLevels(padding, width_ - margin_ - covered, levels + margin_ + covered);
      mixed[c] = levels + margin_;
    }
    if (covered > 0) {
      const int sample_count = plan_.plane_count > 1 ? 3 : plan_.planes[0].samples;
      simd::MixChannels(plan_, samples, sample_count, covered, mixed);
    }
    for (int c = 0; c < plan_.channel_count && !direct; ++c) {
      simd::Cast(DType::kFloat32, levels_[c], plan_.output_type, place(c), width_,
                 {.round_nearest = true});
    }
    if (planar) return;
    Box interleaving(bytes);
    interleaving.Add(width_, 1, 3);
    interleaving.Add(3, width_, 1);
    interleaving.Copy(typed_, image_ + pixel * 3 * bytes);
  }

 private:
  const ImagePlan& plan_;
  char* const image_;
  const int left_;
  const int width_;
  const int margin_;   // pixels of padding on the left
  const int covered_;  // pixels after those that are not padding
  alignas(64) float levels_[3][kStripPixels];
  alignas(64) char typed_[3 * kStripPixels * sizeof(double)];
};

// Makes the samples of a strip's rows from Taps.
class Blender {
 public:
  Blender(const ImagePlan& plan, const Resampling& resampling, const uint8_t* frame,
          const Strip& strip)
      : plan_(plan),
        columns_(resampling.columns),
        rows_(resampling.rows),
        frame_(frame),
        left_(strip.first_covered()),
        covered_(strip.covered()) {}

  // For Strip::WriteRow.
  const float* const* Row(int y) {
    if (covered_ == 0 || !rows_.Covers(y)) return nullptr;
    Resample(y);
    return sample_rows_;
  }

 private:
  enum class Way { kUndecided, kWindows, kPairs, kAverages };

  // The chroma planes are alike, so they share a table.
  int TableCount() const { return std::min(plan_.plane_count, 2); }
  const Taps& TapsOf(int i) const { return taps_[std::min(i, covered_ - 1)]; }

  [[gnu::flatten]] Way ListColumns() {
    int most = 1;
    for (int i = 0; i < covered_; ++i) {
      taps_[i] = columns_.At(left_ + i, plan_.filter);
      most = std::max(most, taps_[i].last - taps_[i].first + 1);
    }
    bool fit = most <= simd::kMaxWindowTaps;
    for (int p = 0; p < TableCount() && fit; ++p) {
      fit = ListWindows(plan_.planes[p], most, windows_[p]);
    }
    if (fit) return Way::kWindows;
    if (most > 2) return Way::kAverages;
    for (int p = 0; p < TableCount(); ++p) ListPairs(plan_.planes[p], pairs_[p]);
    return Way::kPairs;
  }

  // Returns false if some pixels' bytes lie too far apart.
  bool ListWindows(ImagePlan::Plane plane, int tap_count, simd::ColumnWindows& windows) const {
    // Each sample's window lies within the row.
    const int last_start = plane.ByteOf(plan_.frame_width - 1) + 1 - simd::kWindowBytes;
    if (last_start < 0) return false;
    windows.taps = tap_count;
    for (int first = 0; first < RoundUp(covered_, simd::kBlendSlack);
         first += simd::kWindowPixels) {
      const int start = std::min(plane.ByteOf(TapsOf(first).first), last_start);
      windows.starts[first / simd::kWindowPixels] = start;
      for (int i = first; i < first + simd::kWindowPixels; ++i) {
        const Taps& taps = TapsOf(i);
        if (plane.ByteOf(taps.last) - start >= simd::kWindowBytes) return false;
        for (int k = 0; k < tap_count; ++k) {
          const int pick = plane.ByteOf(std::min(taps.first + k, taps.last)) - start;
          windows.picks[k][i] = simd::ColumnWindows::kPickMask | pick;
          windows.weights[k][i] = simd::WeightOf(taps, taps.first + k);
        }
      }
    }
    return true;
  }

  void ListPairs(ImagePlan::Plane plane, simd::ColumnPairs& pairs) const {
    const int origin = plane.ByteOf(taps_[0].first);
    for (int i = 0; i < RoundUp(covered_, simd::kBlendSlack); ++i) {
      pairs.first[i] = plane.ByteOf(TapsOf(i).first) - origin;
      pairs.last[i] = plane.ByteOf(TapsOf(i).last) - origin;
      pairs.last_weight[i] = TapsOf(i).last_weight;
    }
  }

  // Fills `samples_`.
  void Resample(int y) {
    if (way_ == Way::kUndecided) way_ = ListColumns();
    const Taps rows = rows_.At(y, plan_.filter);
    const bool in_windows = way_ == Way::kWindows && rows.last - rows.first < simd::kMaxWindowRows;
    int filled = 0;
    for (int p = 0; p < plan_.plane_count; ++p) {
      const ImagePlan::Plane& plane = plan_.planes[p];
      const uint8_t* const data = frame_ + plane.offset;
      if (!in_windows) {
        const int start = plane.ByteOf(taps_[0].first);
        const int count = plane.ByteOf(taps_[covered_ - 1].last) + plane.samples - start;
        simd::BlendRows(data + start, plane.row_stride, plane.row_shift, rows, count, blended_);
      }
      for (int s = 0; s < plane.samples; ++s, ++filled) {
        if (in_windows) {
          simd::BlendWindows(data + s, plane.row_stride, plane.row_shift, rows,
                             windows_[std::min(p, 1)], covered_, samples_[filled]);
        } else if (way_ == Way::kPairs) {
          simd::BlendColumns(blended_ + s, pairs_[std::min(p, 1)], covered_, samples_[filled]);
        } else {
          AverageColumns(plane, blended_ + s, samples_[filled]);
        }
      }
    }
  }

  void AverageColumns(ImagePlan::Plane plane, const float* row, float* samples) const {
    const int origin = plane.ByteOf(taps_[0].first);
    const auto at = [&](int x) { return row[plane.ByteOf(x) - origin]; };
    for (int i = 0; i < covered_; ++i) {
      const Taps taps = taps_[i];
      double middle = 0;
      for (int x = taps.first + 1; x < taps.last; ++x) middle += at(x);
      samples[i] = at(taps.first) * taps.first_weight + at(taps.last) * taps.last_weight +
                   static_cast<float>(middle) * taps.middle_weight;
    }
  }

  const ImagePlan& plan_;
  const Resampler columns_;
  const Resampler rows_;
  const uint8_t* const frame_;
  const int left_;
  const int covered_;
  Way way_ = Way::kUndecided;
  Taps taps_[kStripPixels];
  simd::ColumnWindows windows_[2];
  simd::ColumnPairs pairs_[2];
  alignas(64) float samples_[3][kStripPixels];
  alignas(64) float blended_[4 * kMaxImageSide + simd::kBlendSlack];
  const float* const sample_rows_[3] = {samples_[0], samples_[1], samples_[2]};
};

// Rows [top, bottom) of one image.
struct Band {
  int64_t image;
  int top;
  int bottom;
};

void Blend(const ImagePlan& plan, const KernelArgs& args, Band band) {
  const Resampling resampling = Resampling::Of(plan, args.in[1], band.image);
  for (int left = 0; left < plan.width; left += kStripPixels) {
    Strip strip(plan, args, band.image, resampling.columns, left, kStripPixels);
    Blender blender(plan, resampling, FrameOf(plan, args, band.image), strip);
    for (int y = band.top; y < band.bottom; ++y) strip.WriteRow(y, blender.Row(y));
  }
}

void Convolve(const ImagePlan& plan, const KernelArgs& args, Band band, Context& context) {
  const Resampling resampling = Resampling::Of(plan, args.in[1], band.image);
  ImageConvolver convolver(plan, resampling, FrameOf(plan, args, band.image));
  const int width = convolver.MaxWidth();
  for (int left = 0; left < plan.width; left += width) {
    Strip strip(plan, args, band.image, resampling.columns, left, width);
    for (int y = band.top; y < band.bottom;) {
      if (strip.covered() == 0 || !resampling.rows.Covers(y)) {
        strip.WriteRow(y++, nullptr);
        continue;
      }
      const int end = std::min({y + convolver.MaxHeight(), band.bottom, resampling.rows.end()});
      const int first = strip.first_covered();
      if (!convolver.Make({first, first + strip.covered()}, {y, end}, context)) return;
      for (int i = 0; y < end; ++y, ++i) {
        const float* const samples[] = {convolver.Row(0, i), convolver.Row(1, i),
                                        convolver.Row(2, i)};
        strip.WriteRow(y, samples);
      }
    }
  }
}

void WriteWindows(const ImagePlan& plan, const KernelArgs& args, Context& context) {
  context.ParallelFor(plan.frames * plan.crops, 256, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      Resampling::Of(plan, args.in[1], image)
          .WriteWindow(plan, static_cast<float*>(args.out[1]) + 4 * image);
    }
  });
}

}  // namespace

int64_t WorkspaceBytes(const ImagePlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const ImagePlan& plan, const KernelArgs& args, Context& context) {
  if (args.out[1] != nullptr) WriteWindows(plan, args, context);
  if (args.out[0] == nullptr) return "simd.image_windows";
  const int64_t shrinking = CeilDiv(plan.frame_height, plan.height);
  const int64_t rows_read = plan.convolves()               ? 6 * shrinking
                            : plan.filter == Filter::kArea ? shrinking
                                                           : 1;
  const int64_t row_bytes =
      rows_read * plan.frame_width + int64_t{8} * plan.width * plan.channel_count;
  const int64_t rows = plan.frames * plan.crops * plan.height;
  // Listing a strip's columns costs as much as making about ten of its rows.
  const int64_t band = std::clamp<int64_t>(rows / (3 * context.threads()), 16,
                                           plan.convolves() ? ImageConvolver::kMaxRows : 160);
  context.ParallelFor(CeilDiv(rows, band), band * row_bytes, [&](int64_t first, int64_t after) {
    const int64_t begin = first * band;
    const int64_t end = std::min(after * band, rows);
    for (int64_t image = begin / plan.height; image * plan.height < end; ++image) {
      if (image * plan.height > begin && context.ShouldStop()) return;
      const auto top = static_cast<int>(std::max<int64_t>(begin - image * plan.height, 0));
      const int64_t bottom = std::min<int64_t>(end - image * plan.height, plan.height);
      const Band part{image, top, static_cast<int>(bottom)};
      if (plan.convolves()) {
        Convolve(plan, args, part, context);
      } else {
        Blend(plan, args, part);
      }
    }
  });
  return plan.convolves() ? "simd.image_convolved" : "simd.image";
}

}  // namespace tensormill::cpu
