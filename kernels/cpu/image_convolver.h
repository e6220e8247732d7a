// Image's bicubic and antialiased filters. A block of the frame's rows is transposed, so that a
// vector holds one column of it whatever the format, and is convolved along the rows. It is then
// transposed back, and added to each row of the image that it reaches. So memory does not grow with
// the filter, and long sums are added up in parts.
//
// Where the pass down the picture comes first, "rows" and "columns" swap their meanings in all that
// is private here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "kernels/core/resampling.h"
#include "kernels/cpu/box.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/simd/convolution.h"

namespace tensormill::cpu {

// It holds its buffers, so it lives on the stack.
class ImageConvolver {
 public:
  static constexpr int kMaxRows = 64;

  // Along one axis.
  struct Range {
    int size() const { return end - first; }

    int first;
    int end;
  };

  ImageConvolver(const ImagePlan& plan, const Resampling& resampling, const uint8_t* frame)
      : plan_(plan),
        frame_(frame),
        swapped_(resampling.GoesDownFirst(plan)),
        columns_(swapped_ ? resampling.rows : resampling.columns),
        rows_(swapped_ ? resampling.columns : resampling.rows) {}

  // The size of the largest tile.
  int MaxWidth() const { return swapped_ ? kMaxRows : MostColumns(); }
  int MaxHeight() const { return swapped_ ? std::min(MostColumns(), kMaxRows) : kMaxRows; }

  // Makes a tile of the image that has no padding. Returns false if the job is to stop.
  bool Make(Range across, Range down, Context& context) {
    tile_columns_ = swapped_ ? down : across;
    tile_rows_ = swapped_ ? across : down;
    for (int p = 0, sample = 0; p < plan_.plane_count; sample += plan_.planes[p++].samples) {
      const ImagePlan::Plane& plane = plan_.planes[p];
      if (p < 2) ListColumns(swapped_ ? plane.row_shift : plane.column_shift);
      if (!MakePlane(plane, sample, context)) return false;
      for (int s = sample; swapped_ && s < sample + plane.samples; ++s) Unswap(s);
    }
    return true;
  }

  // Row `y` of the tile.
  const float* Row(int sample, int y) const {
    return swapped_ ? unswapped_[sample][y] : sums_[sample][y];
  }

 private:
  static constexpr int kMaxColumns = 256;
  static constexpr int kMaxWeights = kMaxImageSide;
  static constexpr int kBlockRows = simd::kConvolvedLanes;
  // Of each row at a time, so that they fit the first-level cache.
  static constexpr int kPartBytes = 768;
  static constexpr int64_t kPollBytes = 1 << 20;

  // As many as there is room for the weights of.
  int MostColumns() const {
    return std::min(kMaxWeights / std::max(columns_.WidestSupport(plan_), 1), kMaxColumns);
  }

  // Writes the weights of some of a plane's lines. With a `shift`, each serves two pixels.
  static void ListWeights(const Support& support, int shift, Range lines, float* weights) {
    std::fill_n(weights, lines.size(), 0.0F);
    const int last = std::min(support.last, (lines.end << shift) - 1);
    for (int pixel = std::max(support.first, lines.first << shift); pixel <= last; ++pixel) {
      weights[(pixel >> shift) - lines.first] += support.Weight(pixel);
    }
  }

  static Range LinesOf(const Support& support, int shift) {
    return {support.first >> shift, (support.last >> shift) + 1};
  }

  void ListColumns(int shift) {
    float* weights = column_weights_;
    for (int i = 0; i < tile_columns_.size(); ++i) {
      const Support support = columns_.SupportOf(tile_columns_.first + i, plan_);
      const Range lines = LinesOf(support, shift);
      listed_[i] = {lines.first, lines.end, weights};
      ListWeights(support, shift, lines, weights);
      float* const end = weights + lines.size();
      const auto share = static_cast<float>(1 / std::accumulate(weights, end, 0.0));
      for (; weights != end; ++weights) *weights *= share;
    }
  }

  bool MakePlane(const ImagePlan::Plane& plane, int first_sample, Context& context) {
    const int height = tile_rows_.size();
    Support supports[kMaxRows];
    float shares[kMaxRows];
    for (int i = 0; i < height; ++i) {
      const Support& support = supports[i] = rows_.SupportOf(tile_rows_.first + i, plan_);
      double total = 0;
      for (int y = support.first; y <= support.last; ++y) total += support.Weight(y);
      shares[i] = static_cast<float>(1 / total);
    }
    const int shift = swapped_ ? plane.column_shift : plane.row_shift;
    const auto lines_of = [&](int i) { return LinesOf(supports[i], shift); };

    Range block{0, 0};
    for (int unfinished = 0; unfinished < height;) {
      block.first = std::max(block.end, lines_of(unfinished).first);
      block.end = std::min(block.first + kBlockRows, lines_of(height - 1).end);
      ConvolveAlongRows(plane, block);
      for (int i = unfinished; i < height && lines_of(i).first < block.end; ++i) {
        // Of the lines before the block, one is enough to say that the sum has begun.
        float weights[kBlockRows + 1];
        const simd::Convolved row{std::max(lines_of(i).first, block.first - 1), lines_of(i).end,
                                  weights};
        const Range weighed{row.first, std::min(row.end, block.end)};
        ListWeights(supports[i], shift, weighed, weights);
        for (int k = 0; k < weighed.size(); ++k) weights[k] *= shares[i];
        for (int s = 0; s < plane.samples; ++s) {
          simd::ConvolveFloats({by_rows_[s][0], kMaxColumns, block.first, block.end}, row,
                               tile_columns_.size(), sums_[first_sample + s][i]);
        }
        if (row.end <= block.end) ++unfinished;
      }
      if (unpolled_bytes_ >= kPollBytes) {
        if (context.ShouldStop()) return false;
        unpolled_bytes_ = 0;
      }
    }
    return true;
  }

  // Fills `by_rows_`.
  void ConvolveAlongRows(const ImagePlan::Plane& plane, Range block) {
    const int width = tile_columns_.size();
    const int step = swapped_ ? plane.samples : plane.column_stride;
    Range part{0, 0};
    for (int unfinished = 0, reached = 0; unfinished < width;) {
      part.first = std::max(part.end, listed_[unfinished].first);
      part.end = std::min(part.first + kPartBytes / step, listed_[width - 1].end);
      Pack(plane, block, part);
      unpolled_bytes_ += int64_t{part.size()} * step * kBlockRows;
      while (reached < width && listed_[reached].first < part.end) ++reached;
      for (int s = 0; s < plane.samples; ++s) {
        simd::ConvolveBytes({packed_[s], step * kBlockRows, part.first, part.end},
                            listed_ + unfinished, reached - unfinished, by_columns_[s][unfinished]);
      }
      while (unfinished < reached && listed_[unfinished].end <= part.end) ++unfinished;
    }

    // The second pass reads whole groups of lanes.
    const auto padded = static_cast<int>(RoundUp(width, simd::kConvolvedLanes));
    Box back(sizeof(float));
    back.Add(padded, kBlockRows, 1);
    back.Add(block.size(), 1, kMaxColumns);
    for (int s = 0; s < plane.samples; ++s) {
      for (int i = width; i < padded; ++i) std::fill_n(by_columns_[s][i], kBlockRows, 0.0F);
      back.Copy(by_columns_[s], by_rows_[s]);
    }
  }

  // Gives each row of the block a lane of `packed_`.
  void Pack(const ImagePlan::Plane& plane, Range block, Range part) {
    const Range across = swapped_ ? block : part;
    const Range down = swapped_ ? part : block;
    Box box(1);
    if (swapped_) {
      box.Add(across.size(), plane.column_stride, 1);
      box.Add(plane.samples, 1, kBlockRows);
      box.Add(down.size(), plane.row_stride, int64_t{plane.samples} * kBlockRows);
    } else {
      box.Add(down.size(), plane.row_stride, 1);
      box.Add((across.size() - 1) * plane.column_stride + plane.samples, 1, kBlockRows);
    }
    box.Copy(frame_ + plane.offset + down.first * plane.row_stride +
                 int64_t{across.first} * plane.column_stride,
             packed_);
  }

  void Unswap(int sample) {
    Box box(sizeof(float));
    box.Add(tile_rows_.size(), kMaxColumns, 1);
    box.Add(tile_columns_.size(), 1, kMaxRows);
    box.Copy(sums_[sample], unswapped_[sample]);
  }

  const ImagePlan& plan_;
  const uint8_t* const frame_;
  const bool swapped_;
  const Resampler columns_;
  const Resampler rows_;
  Range tile_columns_{};
  Range tile_rows_{};
  int64_t unpolled_bytes_ = 0;
  simd::Convolved listed_[kMaxColumns];
  float column_weights_[kMaxWeights];
  alignas(64) uint8_t packed_[kPartBytes][kBlockRows] = {};  // a short block leaves lanes alone
  alignas(64) float by_columns_[3][kMaxColumns][kBlockRows];
  alignas(64) float by_rows_[3][kBlockRows][kMaxColumns];
  alignas(64) float sums_[3][kMaxRows][kMaxColumns];
  alignas(64) float unswapped_[3][kMaxRows][kMaxRows];
};

}  // namespace tensormill::cpu
