// Matmul in float32 with a few lines on the left, where the time goes into reading the right
// factor.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/gpu/device/matmul_operands.h"

namespace tensormill::gpu {

// For at most kLefts lines on the left. A team of lanes takes four lines of the right factor, and
// each member a patch of 4 × 4 elements at a time. Whichever way the factor lies, eight
// neighbouring lanes read neighbouring quads.
template <int kLefts>
struct MatmulStream {
  TM_DEVICE void operator()(int64_t block) const {
    const MatmulFactor& left = work.left;
    const MatmulFactor& right = work.right;
    const int64_t thread = ItemOfThread(block);
    const int team = 1 << team_bits;
    const int member = right.along_depth ? ThreadIndex() & (team - 1) : ThreadIndex() / 8 % 4;
    int64_t part = right.along_depth ? thread >> team_bits : thread / kGroupLanes * 8 + thread % 8;
    const int64_t line = line_quads.Split(part) * kQuad;
    const int64_t batch = work.batches.Split(part);
    const int depth = static_cast<int>(Larger<int64_t>(work.DepthOf(part), 0));
    const int lines = static_cast<int>(Smaller<int64_t>(right.lines - line, kQuad));
    const int64_t first = part * work.part_depth + member * kQuad;
    int64_t left_at = left.batches.Offset(work.first_batch + batch) + first * left.depth_stride;
    int64_t right_at = right.batches.Offset(work.first_batch + batch) + line * right.line_stride +
                       first * right.depth_stride;

    float sums[kLefts][kQuad] = {};
    TM_NO_UNROLL
    for (int rest = depth - member * kQuad; rest > 0; rest -= team * kQuad) {
      int64_t offsets[kQuad];
      int counts[kQuad];
      TM_UNROLL
      for (int q = 0; q < kQuad; ++q) {
        offsets[q] = right_at + q * (right.along_depth ? right.line_stride : right.depth_stride);
        counts[q] = right.along_depth ? (q < lines ? rest : 0) : (q < rest ? lines : 0);
      }
      uint32_t patch_words[kQuad * kQuad] = {};
      right.Request(offsets, counts, right.along_depth ? right.depth_stride : right.line_stride,
                    patch_words);
      int64_t left_offsets[kLefts];
      int left_counts[kLefts];
      TM_UNROLL
      for (int i = 0; i < kLefts; ++i) {
        left_offsets[i] = left_at + i * left.line_stride;
        left_counts[i] = i < left.lines ? rest : 0;
      }
      uint32_t left_words[kLefts * kQuad] = {};
      left.Request(left_offsets, left_counts, left.depth_stride, left_words);

      float patch[kQuad * kQuad];
      float factors[kLefts * kQuad];
      right.Finish(patch_words, patch);
      left.Finish(left_words, factors);
      TM_UNROLL
      for (int j = 0; j < kQuad; ++j) {
        TM_UNROLL
        for (int k = 0; k < kQuad; ++k) {
          const float value = right.along_depth ? patch[j * kQuad + k] : patch[k * kQuad + j];
          TM_UNROLL
          for (int i = 0; i < kLefts; ++i) {
            sums[i][j] = fmaf(factors[i * kQuad + k], value, sums[i][j]);
          }
        }
      }
      left_at += left.depth_stride * team * kQuad;
      right_at += right.depth_stride * team * kQuad;
    }

    const int64_t results = work.ResultsOf(part, batch) + (line + member) * work.right_pitch;
    const int spacing = right.along_depth ? 1 : 8;
    TM_UNROLL
    for (int i = 0; i < kLefts; ++i) {
      if (i >= left.lines) continue;
      TM_NO_UNROLL
      for (int distance = spacing; distance < team * spacing; distance *= 2) {
        Transform(sums[i], sums[i], [=](float sum) { return sum + Exchange(sum, distance); });
      }
      float own = sums[i][0];
      TM_UNROLL
      for (int j = 1; j < kQuad; ++j) own = member == j ? sums[i][j] : own;
      if (depth == 0 || member >= lines) continue;
      work.StoreSums(results + i * work.left_pitch, 0, 1, {{own}});
    }
  }

  MatmulWork work;
  Divisor line_quads;
  int team_bits;  // 2, or if the right factor lies along the depth 3 to 5
};

// For one line on the left, and a right factor whose lines lie side by side.
// A block takes a few of them, and its threads stand in rows down the depth.
struct MatmulColumns {
  static constexpr int kTerms = 16;  // whose loads are in flight together

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED float of_groups[kBlockThreads];
    const MatmulFactor& left = work.left;
    const MatmulFactor& right = work.right;
    const int width = 1 << width_bits;
    const int rows = kBlockThreads >> width_bits;
    const int row = ThreadIndex() >> width_bits;
    int64_t part = block;
    const int64_t line = (strips.Split(part) << width_bits) + (ThreadIndex() & (width - 1));
    const int64_t batch = work.batches.Split(part);
    const int64_t first = part * work.part_depth + row;
    int64_t left_at = left.batches.Offset(work.first_batch + batch) + first * left.depth_stride;
    int64_t right_at = right.batches.Offset(work.first_batch + batch) + line * right.line_stride +
                       first * right.depth_stride;
    const int depth = line < right.lines ? static_cast<int>(work.DepthOf(part)) : 0;

    float sum = 0;
    TM_NO_UNROLL
    for (int rest = (depth - row + rows - 1) / rows; rest > 0; rest -= kTerms) {
      uint32_t right_words[kTerms];
      uint32_t left_words[kTerms];
      Request(right, right_at, rows, FirstFew{rest}, right_words);
      Request(left, left_at, rows, FirstFew{rest}, left_words);
      float values[kTerms];
      float factors[kTerms];
      right.format.Decode(right_words, values);
      left.format.Decode(left_words, factors);
      TM_UNROLL
      for (int i = 0; i < kTerms; ++i) sum = fmaf(factors[i], values[i], sum);
    }
    TM_NO_UNROLL
    for (int distance = width; distance < kGroupLanes; distance *= 2)
      sum += Exchange(sum, distance);
    of_groups[ThreadIndex()] = sum;
    SyncBlock();
    if (row > 0 || line >= right.lines) return;
    TM_UNROLL
    for (int group = 1; group < kBlockGroups; ++group) {
      sum += of_groups[group * kGroupLanes + ThreadIndex()];
    }
    work.StoreSums(work.ResultsOf(part, batch) + line * work.right_pitch, 0, 1, {{sum}});
  }

  // Loads terms that are `rows` apart from `at` on, and moves that past them.
  TM_DEVICE static void Request(const MatmulFactor& factor, int64_t& at, int rows, FirstFew valid,
                                uint32_t (&words)[kTerms]) {
    const int64_t step = factor.depth_stride * rows;
    WithWidth<uint32_t>(factor.format.bytes(), [&](auto bits) {
      const auto* next = reinterpret_cast<const decltype(bits)*>(factor.data) + at;
      TM_UNROLL
      for (int i = 0; i < kTerms; ++i, next += step) words[i] = valid(i) ? *next : 0;
    });
    at += kTerms * step;
  }

  MatmulWork work;
  Divisor strips;  // of lines
  int width_bits;  // of a strip, up to 5
};

}  // namespace tensormill::gpu
