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

// One thread's share of moving slabs of kLines lines into shared memory. With kFloatQuads, the
// factor is float32 in whole quads, which leaves nearly all instructions to the arithmetic.
template <int kLines, bool kFloatQuads>
class SlabCopier {
 public:
  // The padding spreads the transposed stores over the banks.
  static constexpr int kPitch = kLines + kQuad;
  using Slab = float[kSlabDepth * kPitch];

  // For `depth` terms from `first_term` on.
  TM_DEVICE SlabCopier(const MatmulFactor& factor, int64_t batch, int64_t first_line,
                       int64_t first_term, int depth) {
    const int thread = ThreadIndex();
    // Elements that are loaded singly make a quad across the lines, whichever way the factor lies.
    int place = thread % kLineQuads * kQuad;
    int term = thread / kLineQuads;
    if (factor.along_depth) {
      place = Transposes(factor) ? thread / kDepthQuads : thread / kSlabDepth * kQuad;
      term = Transposes(factor) ? thread % kDepthQuads * kQuad : thread % kSlabDepth;
    }
    const int line = factor.LineAt(place);
    lines_ = IsIdle() ? 0 : static_cast<int>(Smaller<int64_t>(factor.lines - first_line, kLines));
    lines_ -= line;
    terms_ = depth - term;
    place_ = term * kPitch + place;
    offset_ = factor.batches.Offset(batch) + (first_line + line) * factor.line_stride +
              (first_term + term) * factor.depth_stride;
  }

  // Starts to load the next slab.
  TM_DEVICE void Request(const MatmulFactor& factor) {
    const int line_step = factor.along_depth ? kLineStep : 0;
    const int term_step = factor.along_depth ? 0 : kTermStep;
    const int64_t step = line_step * factor.line_stride + term_step * factor.depth_stride;
    int64_t offsets[kQuads];
    int counts[kQuads];
    TM_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const bool exists = lines_ > q * line_step && terms_ > q * term_step;
      offsets[q] = offset_ + q * step;
      if constexpr (kFloatQuads) {
        const float* first = reinterpret_cast<const float*>(factor.data) + offsets[q];
        const auto quad = exists ? Load<Chunk<kQuad>>(first) : Chunk<kQuad>{};
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) words_[q * kQuad + i] = quad.words[i];
      }
      counts[q] = !exists ? 0 : factor.Among(lines_ - q * line_step);
    }
    if constexpr (!kFloatQuads) {
      factor.Request(offsets, counts, factor.line_stride * factor.spacing(), words_);
    }
    offset_ += kSlabDepth * factor.depth_stride;
    terms_ -= kSlabDepth;
  }

  TM_DEVICE void Deliver(const MatmulFactor& factor, Slab& slab) {
    float values[kQuads * kQuad];
    if constexpr (kFloatQuads) {
      factor.format.DecodeFloats<4>(words_, values);
    } else {
      factor.Finish(words_, values);
    }
    if (IsIdle()) return;
    if (Transposes(factor)) {
      TM_UNROLL
      for (int i = 0; i < kQuads * kQuad; ++i) {
        slab[place_ + i / kQuad * kLineStep + i % kQuad * kPitch] = values[i];
      }
    } else {
      TM_UNROLL
      for (int q = 0; q < kQuads; ++q) {
        const float* quad = values + q * kQuad;
        Store(&slab[place_ + q * (factor.along_depth ? kLineStep : kTermStep * kPitch)],
              FloatQuad{{quad[0], quad[1], quad[2], quad[3]}});
      }
    }
  }

 private:
  static constexpr int kDepthQuads = kSlabDepth / kQuad;
  static constexpr int kLineQuads = kLines / kQuad;
  static constexpr int kAllQuads = kLines * kDepthQuads;
  static constexpr int kQuads = DivideUp(kAllQuads, kBlockThreads);
  // Between a thread's quads, if the factor lies along the depth, and if it does not.
  static constexpr int kLineStep = kBlockThreads / kDepthQuads;
  static constexpr int kTermStep = kBlockThreads / kLineQuads;

  // Whether its quads run along the depth.
  TM_DEVICE static bool Transposes(const MatmulFactor& factor) {
    return factor.along_depth && (kFloatQuads || factor.whole_quads);
  }
  TM_DEVICE static bool IsIdle() { return kAllQuads < kBlockThreads && ThreadIndex() >= kAllQuads; }

  // These are all for the thread's first quad: what is left from it on, and where it lies.
  int lines_;
  int terms_;
  int place_;       // in a slab
  int64_t offset_;  // in the factor
  uint32_t words_[kQuads * kQuad] = {};
};

// A tile has kLefts × kRights results, of which a thread has kLeftQuads × kRightQuads quads.
template <int kLefts, int kRights, int kLeftQuads, int kRightQuads, bool kFloatQuads>
struct MatmulTiles {
  static constexpr int kLeftLines = kLefts;
  static constexpr int kRightLines = kRights;
  static constexpr int kThreadsDown = kLefts / kLeftQuads / kQuad;
  static constexpr int kThreadsAcross = kRights / kRightQuads / kQuad;
  static_assert(kThreadsDown * kThreadsAcross == kBlockThreads);

  using Left = SlabCopier<kLefts, kFloatQuads>;
  using Right = SlabCopier<kRights, kFloatQuads>;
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
    alignas(kChunkBytes) TM_SHARED typename Left::Slab left_slabs[2];
    alignas(kChunkBytes) TM_SHARED typename Right::Slab right_slabs[2];
    const Place place = PlaceOf(block);
    const int64_t batch = work.first_batch + place.batch;
    const auto depth = static_cast<int>(work.DepthOf(place.part));
    Left left(work.left, batch, place.left, place.part * work.part_depth, depth);
    Right right(work.right, batch, place.right, place.part * work.part_depth, depth);

    // Whole groups of lanes may lie past an edge, and leave their turns to others.
    const bool has_results = place.left + FirstLeft() < work.left.lines &&
                             place.right + work.right.LineAt(FirstRight()) < work.right.lines;
    Sums sums = {};
    left.Request(work.left);
    right.Request(work.right);
    TM_NO_UNROLL
    for (int slab = (depth - 1) / kSlabDepth; slab >= 0; --slab) {
      left.Deliver(work.left, left_slabs[slab & 1]);
      right.Deliver(work.right, right_slabs[slab & 1]);
      left.Request(work.left);
      right.Request(work.right);
      SyncBlock();
      if (!has_results) continue;
      Multiply(left_slabs[slab & 1] + FirstLeft(), right_slabs[slab & 1] + FirstRight(), sums);
    }
    Write(PlaceOf(block), sums);
  }

  TM_DEVICE static void Multiply(const float* left, const float* right, Sums& sums) {
    TM_UNROLL
    for (int k = 0; k < kSlabDepth; ++k) {
      FloatQuad a[kLeftQuads];
      FloatQuad b[kRightQuads];
      TM_UNROLL
      for (int q = 0; q < kLeftQuads; ++q) {
        a[q] = Load<FloatQuad>(left + k * Left::kPitch + q * kThreadsDown * kQuad);
      }
      TM_UNROLL
      for (int q = 0; q < kRightQuads; ++q) {
        b[q] = Load<FloatQuad>(right + k * Right::kPitch + q * kThreadsAcross * kQuad);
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
        const int64_t right =
            place.right + work.right.LineAt(FirstRight()) + q * kThreadsAcross * kQuad;
        if (left >= work.left.lines || right >= work.right.lines) continue;
        const float* own = sums[i] + q * kQuad;
        const FloatQuad quad = {{own[0], own[1], own[2], own[3]}};
        const int64_t offset = results + left * work.left_pitch + right * work.right_pitch;
        if (stores_quads) {
          Store(static_cast<float*>(work.output) + offset, quad);
          continue;
        }
        const auto rest = static_cast<int>(Smaller<int64_t>(work.right.lines - right, kRights));
        work.StoreSums(offset, work.right_pitch * work.right.spacing(), work.right.Among(rest),
                       quad);
      }
    }
  }

  MatmulWork work;
  Divisor tiles_down;
  Divisor tiles_across;
  bool stores_quads;
};

// Fewer sums leave room for more blocks.
template <int kLefts, int kRights, int kLeftQuads, int kRightQuads, bool kFloatQuads>
inline constexpr int
    kResidentBlocks<MatmulTiles<kLefts, kRights, kLeftQuads, kRightQuads, kFloatQuads>> =
        6 - kLeftQuads - kRightQuads;

}  // namespace tensormill::gpu
