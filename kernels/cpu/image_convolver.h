// Image's bicubic and antialiased filters. A block of the frame's rows is transposed, so that a
// vector holds one column of it whatever the format, and is convolved along the rows. It is then
// transposed back, and added to each row of the image that it reaches. So memory does not grow with
// the filter, and long sums are added up in parts.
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

  // Pixels of an image that are not padding.
  struct Tile {
    int left;
    int width;
    int top;
    int height;
  };

  ImageConvolver(const ImagePlan& plan, const Resampling& resampling, const uint8_t* frame)
      : plan_(plan), resampling_(resampling), frame_(frame) {}

  // The widest tile whose weights fit.
  int MaxWidth() const {
    const int taps = std::max(resampling_.columns.WidestSupport(plan_), 1);
    return std::min(kMaxWeights / taps, kMaxColumns);
  }

  // Returns false if the job is to stop.
  bool Make(const Tile& tile, Context& context) {
    tile_ = tile;
    for (int p = 0, sample = 0; p < plan_.plane_count; sample += plan_.planes[p++].samples) {
      if (p < 2) ListColumns(plan_.planes[p].column_shift);
      if (!MakePlane(plan_.planes[p], sample, context)) return false;
    }
    return true;
  }

  // A row of the tile, counted in the image.
  const float* Row(int sample, int y) const { return sums_[sample][y - tile_.top]; }

 private:
  static constexpr int kMaxColumns = 256;
  static constexpr int kMaxWeights = kMaxImageSide;
  static constexpr int kBlockRows = simd::kConvolvedLanes;
  static constexpr int kBlockBytes =
      768;  // of each row, so that a block fits the first-level cache
  static constexpr int64_t kPollBytes = 1 << 20;

  // Rows of a plane.
  struct Block {
    int first;
    int end;
  };

  // Writes the weights of a plane's lines [first, end). With a `shift`, each serves two pixels.
  static void ListWeights(const Support& support, int shift, int first, int end, float* weights) {
    std::fill(weights, weights + (end - first), 0.0F);
    const int last = std::min(support.last, (end << shift) - 1);
    for (int pixel = std::max(support.first, first << shift); pixel <= last; ++pixel) {
      weights[(pixel >> shift) - first] += support.Weight(pixel);
    }
  }

  void ListColumns(int shift) {
    float* weights = column_weights_;
    for (int i = 0; i < tile_.width; ++i) {
      const Support support = resampling_.columns.SupportOf(tile_.left + i, plan_);
      const simd::Convolved column{support.first >> shift, (support.last >> shift) + 1, weights};
      float* const end = weights + (column.end - column.first);
      ListWeights(support, shift, column.first, column.end, weights);
      const auto share = static_cast<float>(1 / std::accumulate(weights, end, 0.0));
      for (; weights != end; ++weights) *weights *= share;
      columns_[i] = column;
    }
  }

  bool MakePlane(const ImagePlan::Plane& plane, int first_sample, Context& context) {
    Support supports[kMaxRows];
    float shares[kMaxRows];
    for (int i = 0; i < tile_.height; ++i) {
      const Support& support = supports[i] = resampling_.rows.SupportOf(tile_.top + i, plan_);
      double total = 0;
      for (int y = support.first; y <= support.last; ++y) total += support.Weight(y);
      shares[i] = static_cast<float>(1 / total);
    }
    const int shift = plane.row_shift;
    const auto first_of = [&](int i) { return supports[i].first >> shift; };
    const auto end_of = [&](int i) { return (supports[i].last >> shift) + 1; };

    Block block{0, 0};
    for (int unfinished = 0; unfinished < tile_.height;) {
      block.first = std::max(block.end, first_of(unfinished));
      block.end = std::min(block.first + kBlockRows, end_of(tile_.height - 1));
      ConvolveAcross(plane, block);
      for (int i = unfinished; i < tile_.height && first_of(i) < block.end; ++i) {
        // Only the block's weights are listed. A row's ends need only lie on the right side of it.
        float weights[kBlockRows + 1];
        const simd::Convolved row{std::max(first_of(i), block.first - 1), end_of(i), weights};
        const int count = std::min(row.end, block.end) - row.first;
        ListWeights(supports[i], shift, row.first, row.first + count, weights);
        for (int k = 0; k < count; ++k) weights[k] *= shares[i];
        for (int s = 0; s < plane.samples; ++s) {
          simd::ConvolveFloats({rows_[s][0], kMaxColumns, block.first, block.end}, row, tile_.width,
                               sums_[first_sample + s][i]);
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

  // Fills `rows_`.
  void ConvolveAcross(const ImagePlan::Plane& plane, Block block) {
    const uint8_t* const data = frame_ + plane.offset + block.first * plane.row_stride;
    const int step = plane.column_stride;
    simd::Lines<uint8_t> part{nullptr, step * kBlockRows, 0, 0};
    for (int unfinished = 0, reached = 0; unfinished < tile_.width;) {
      part.first = std::max(part.end, columns_[unfinished].first);
      part.end = std::min(part.first + kBlockBytes / step, columns_[tile_.width - 1].end);
      const int bytes = (part.end - 1 - part.first) * step + plane.samples;
      Box transposition(1);
      transposition.Add(block.end - block.first, plane.row_stride, 1);
      transposition.Add(bytes, 1, kBlockRows);
      transposition.Copy(data + int64_t{part.first} * step, transposed_);
      unpolled_bytes_ += int64_t{bytes} * kBlockRows;

      while (reached < tile_.width && columns_[reached].first < part.end) ++reached;
      for (int s = 0; s < plane.samples; ++s) {
        part.data = transposed_[s];
        simd::ConvolveBytes(part, columns_ + unfinished, reached - unfinished,
                            across_[s][unfinished]);
      }
      while (unfinished < reached && columns_[unfinished].end <= part.end) ++unfinished;
    }

    // The pass down the columns reads whole groups of lanes.
    const auto width = static_cast<int>(RoundUp(tile_.width, simd::kConvolvedLanes));
    Box back(sizeof(float));
    back.Add(width, kBlockRows, 1);
    back.Add(block.end - block.first, 1, kMaxColumns);
    for (int s = 0; s < plane.samples; ++s) {
      for (int i = tile_.width; i < width; ++i) std::fill_n(across_[s][i], kBlockRows, 0.0F);
      back.Copy(across_[s], rows_[s]);
    }
  }

  const ImagePlan& plan_;
  const Resampling& resampling_;
  const uint8_t* const frame_;
  Tile tile_{};
  int64_t unpolled_bytes_ = 0;
  simd::Convolved columns_[kMaxColumns];
  float column_weights_[kMaxWeights];
  alignas(64) uint8_t
      transposed_[kBlockBytes][kBlockRows] = {};  // a short block leaves lanes alone
  alignas(64) float across_[3][kMaxColumns][kBlockRows];
  alignas(64) float rows_[3][kBlockRows][kMaxColumns];
  alignas(64) float sums_[3][kMaxRows][kMaxColumns];
};

}  // namespace tensormill::cpu
