// Matmul in float32, a tile of results for each block.
//
// Slabs of both factors pass through shared memory, depth outermost. While one pair is multiplied
// the next is on its way from memory, so one barrier serves each. A thread keeps the sums of a few
// quads of lines on each side. Its quads lie far apart, and those of neighbouring threads together,
// so that no read of shared memory meets a conflict of banks.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/gpu/device/matmul_operands.h"

namespace tensormill::gpu {

inline constexpr int kSlabDepth = 16;

// One thread's share of moving slabs of kLines lines into shared memory.
template <int kLines>
class SlabCopier {
 public:
  // The padding spreads the transposed stores over the banks.
  using Slab = float[kSlabDepth][kLines + kQuad];

  TM_DEVICE SlabCopier(const MatmulFactor& factor, int64_t batch, int64_t line, int64_t depth)
      : lines_(static_cast<int>(Smaller<int64_t>(factor.lines - line, kLines))),
        offset_(factor.batches.Offset(batch) + (line + Line(factor, 0)) * factor.line_stride +
                (depth + Depth(factor, 0)) * factor.depth_stride) {}

  // Starts to load the next slab. The depth ends `left` after its start.
  TM_DEVICE void Request(const MatmulFactor& factor, int left) {
    const int64_t step = factor.along_depth ? kBlockThreads / kDepthQuads * factor.line_stride
                                            : kBlockThreads / kLineQuads * factor.depth_stride;
    int64_t offsets[kQuads];
    int counts[kQuads];
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const int lines = lines_ - Line(factor, q);
      const int depth = Smaller(left, kSlabDepth) - Depth(factor, q);
      offsets[q] = offset_ + q * step;
      counts[q] = lines <= 0 || depth <= 0 ? 0 : factor.along_depth ? depth : lines;
    }
    factor.Request(offsets, counts, words_);
    offset_ += kSlabDepth * factor.depth_stride;
  }

  TM_DEVICE void Deliver(const MatmulFactor& factor, Slab& slab) {
    float values[kQuads * kQuad];
    factor.Finish(words_, values);
    if (kAllQuads < kBlockThreads && ThreadIndex() >= kAllQuads) return;
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const float* quad = values + q * kQuad;
      const int line = Line(factor, q);
      const int depth = Depth(factor, q);
      if (factor.along_depth) {
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) slab[depth + i][line] = quad[i];
      } else {
        Store(&slab[depth][line], FloatQuad{{quad[0], quad[1], quad[2], quad[3]}});
      }
    }
  }

 private:
  static constexpr int kDepthQuads = kSlabDepth / kQuad;
  static constexpr int kLineQuads = kLines / kQuad;
  static constexpr int kAllQuads = kLines * kDepthQuads;
  static constexpr int kQuads = DivideUp(kAllQuads, kBlockThreads);

  // Where this thread's quad q starts in a slab.
  TM_DEVICE static int Line(const MatmulFactor& factor, int q) {
    const auto thread = static_cast<uint32_t>(ThreadIndex());
    return factor.along_depth ? thread / kDepthQuads + q * (kBlockThreads / kDepthQuads)
                              : thread % kLineQuads * kQuad;
  }
  TM_DEVICE static int Depth(const MatmulFactor& factor, int q) {
    const auto thread = static_cast<uint32_t>(ThreadIndex());
    return factor.along_depth ? thread % kDepthQuads * kQuad
                              : thread / kLineQuads + q * (kBlockThreads / kLineQuads);
  }

  int lines_;
  int64_t offset_;
  uint32_t words_[kQuads * kQuad] = {};
};

// A tile has kLefts × kRights results, of which a thread has kLeftQuads × kRightQuads quads.
template <int kLefts, int kRights, int kLeftQuads, int kRightQuads>
struct MatmulTiles {
  static constexpr int kLeftLines = kLefts;
  static constexpr int kRightLines = kRights;
  static constexpr int kThreadsDown = kLefts / kLeftQuads / kQuad;
  static constexpr int kThreadsAcross = kRights / kRightQuads / kQuad;
  static_assert(kThreadsDown * kThreadsAcross == kBlockThreads);

  using Sums = float[kLeftQuads * kQuad][kRightQuads * kQuad];

  struct Place {
    int64_t left;
    int64_t right;
    int64_t batch;
    int64_t part;
  };

  // Blocks that run together share lines of the right factor, which is usually the larger.
  TM_DEVICE Place PlaceOf(int64_t block) const {
    const int64_t left = tiles_down.Split(block) * kLefts;
    const int64_t right = tiles_across.Split(block) * kRights;
    const int64_t batch = work.batches.Split(block);
    return {left, right, batch, block};
  }

  // The first lines of this thread. A group of lanes covers 4 × 8 threads.
  TM_DEVICE static int FirstLeft() {
    const auto thread = static_cast<uint32_t>(ThreadIndex());
    return (thread / kGroupLanes / (kThreadsAcross / 8) * 4 + thread % kGroupLanes / 8) * kQuad;
  }
  TM_DEVICE static int FirstRight() {
    const auto thread = static_cast<uint32_t>(ThreadIndex());
    return (thread / kGroupLanes % (kThreadsAcross / 8) * 8 + thread % 8) * kQuad;
  }

  TM_DEVICE void operator()(int64_t block) const {
    alignas(kChunkBytes) TM_SHARED typename SlabCopier<kLefts>::Slab left_slabs[2];
    alignas(kChunkBytes) TM_SHARED typename SlabCopier<kRights>::Slab right_slabs[2];
    const Place place = PlaceOf(block);
    const int64_t batch = work.first_batch + place.batch;
    SlabCopier<kLefts> left(work.left, batch, place.left, place.part * work.part_depth);
    SlabCopier<kRights> right(work.right, batch, place.right, place.part * work.part_depth);

    Sums sums = {};
    int turn = 0;
    const auto depth = static_cast<int>(work.DepthOf(place.part));
    // The first round has nothing to multiply, and the last nothing to load.
    TM_NO_UNROLL
    for (int rest = depth;; rest -= kSlabDepth, turn ^= 1) {
      if (rest > 0) {
        left.Request(work.left, rest);
        right.Request(work.right, rest);
      }
      if (rest < depth) Multiply(left_slabs[turn ^ 1], right_slabs[turn ^ 1], sums);
      if (rest <= 0) break;
      left.Deliver(work.left, left_slabs[turn]);
      right.Deliver(work.right, right_slabs[turn]);
      SyncBlock();
    }
    Write(PlaceOf(block), sums);
  }

  template <typename LeftSlab, typename RightSlab>
  TM_DEVICE static void Multiply(const LeftSlab& left, const RightSlab& right, Sums& sums) {
    TM_UNROLL
    for (int k = 0; k < kSlabDepth; ++k) {
      FloatQuad a[kLeftQuads];
      FloatQuad b[kRightQuads];
      TM_UNROLL
      for (int q = 0; q < kLeftQuads; ++q) {
        a[q] = Load<FloatQuad>(&left[k][FirstLeft() + q * kThreadsDown * kQuad]);
      }
      TM_UNROLL
      for (int q = 0; q < kRightQuads; ++q) {
        b[q] = Load<FloatQuad>(&right[k][FirstRight() + q * kThreadsAcross * kQuad]);
      }
      TM_UNROLL
      for (int i = 0; i < kLeftQuads * kQuad; ++i) {
        TM_UNROLL
        for (int j = 0; j < kRightQuads * kQuad; ++j) {
          sums[i][j] =
              fmaf(a[i / kQuad].values[i % kQuad], b[j / kQuad].values[j % kQuad], sums[i][j]);
        }
      }
    }
  }

  TM_DEVICE void Write(const Place& place, const Sums& sums) const {
    const int64_t results = work.ResultsOf(place.part, place.batch);
    TM_UNROLL
    for (int i = 0; i < kLeftQuads * kQuad; ++i) {
      const int64_t left = place.left + FirstLeft() + i / kQuad * kThreadsDown * kQuad + i % kQuad;
      TM_UNROLL
      for (int q = 0; q < kRightQuads; ++q) {
        const int64_t right = place.right + FirstRight() + q * kThreadsAcross * kQuad;
        if (left >= work.left.lines || right >= work.right.lines) continue;
        const float* own = sums[i] + q * kQuad;
        const FloatQuad quad = {{own[0], own[1], own[2], own[3]}};
        const int64_t offset = results + left * work.left_pitch + right * work.right_pitch;
        if (stores_quads) {
          Store(static_cast<float*>(work.output) + offset, quad);
          continue;
        }
        TM_UNROLL
        for (int j = 0; j < kQuad; ++j) {
          if (right + j >= work.right.lines) continue;
          work.StoreResult(offset + j * work.right_pitch, quad.values[j]);
        }
      }
    }
  }

  MatmulWork work;
  Divisor tiles_down;
  Divisor tiles_across;
  bool stores_quads;
};

template <int kLefts, int kRights, int kLeftQuads, int kRightQuads>
inline constexpr int kResidentBlocks<MatmulTiles<kLefts, kRights, kLeftQuads, kRightQuads>> = 2;

}  // namespace tensormill::gpu
