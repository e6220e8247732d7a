#include "kernels/gpu/device/fold_shape.h"

#include <algorithm>
#include <numeric>

#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

// Shorter walks gain less from packs than their edges or their extra parts cost.
constexpr int kMinRaggedPacks = 4;
constexpr int kMinFoldedRows = 64;

bool StridesAlign(const Loop<1>& loop, int lanes) {
  const Walk walk(loop, 0);
  return walk.inner_stride() % lanes == 0 && walk.OuterStridesAlign(lanes);
}

// Cuts `items` into slices that fill the device, each of at least two rounds of loads.
void Slice(FoldShape& shape, int64_t items, int64_t max_items_per_thread, int64_t blocks_per_slice,
           int64_t resident_blocks) {
  const int64_t round = int64_t{shape.team} * FoldDepth(shape.lanes);
  // It is best if all blocks run at once. Otherwise, enough that the last few hardly matter.
  const int64_t blocks = resident_blocks * (blocks_per_slice <= resident_blocks ? 1 : 4);
  // A short walk would gain less than a second kernel costs.
  const bool stays_whole = blocks_per_slice >= resident_blocks
                               ? items <= 8 * round
                               : 3 * blocks_per_slice >= resident_blocks && items <= 12 * round;
  const int64_t slices = stays_whole ? 1 : std::max<int64_t>(blocks / blocks_per_slice, 1);
  const int64_t rounds = std::min(std::max<int64_t>(DivideUp(items, slices * round), 2),
                                  max_items_per_thread / FoldDepth(shape.lanes));
  shape.slice_length = rounds * round;
  shape.slices = DivideUp(items, shape.slice_length);
  shape.blocks_per_slice = Divisor(blocks_per_slice);
  shape.parts = shape.slices;
}

FoldShape ShapeRows(const FoldProblem& problem, int lanes, int64_t resident_blocks) {
  FoldShape shape{};
  shape.kept = Walk(problem.kept, 0);
  shape.reduced = Walk(problem.reduced, 0);
  shape.outputs = problem.kept.Count();
  shape.length = problem.reduced.Count();
  const bool aligned = IsAligned(problem.data, kChunkBytes) && StridesAlign(problem.kept, lanes) &&
                       shape.reduced.IsPacked(lanes) && shape.length % lanes == 0;
  shape.ragged = lanes > 1 && !aligned && shape.reduced.rank() == 1 &&
                 shape.reduced.inner_stride() == 1 && shape.length >= kMinRaggedPacks * lanes;
  shape.lanes = aligned || shape.ragged ? lanes : 1;

  const int64_t packs = shape.length / shape.lanes;
  shape.team = static_cast<int>(
      std::min<int64_t>(PowerOfTwoAtLeast(DivideUp(packs, FoldDepth(shape.lanes))), kBlockThreads));
  // With rows to spare, smaller teams spend less of their time on merging.
  const int64_t most_packs = std::min(4 * FoldDepth(shape.lanes), problem.max_steps / shape.lanes);
  while (shape.team >= 8 && shape.outputs * shape.team >= 3 * resident_blocks * kBlockThreads &&
         packs <= most_packs * shape.team / 2) {
    shape.team /= 2;
  }
  // A small fold is quickest if all its threads run at once.
  int at_once = shape.team;
  while (at_once > 16 && shape.outputs * at_once > resident_blocks * kBlockThreads) at_once /= 2;
  const int64_t packs_at_once =
      std::min(6 * FoldDepth(shape.lanes), problem.max_steps / shape.lanes);
  if (shape.outputs * at_once <= resident_blocks * kBlockThreads &&
      packs <= packs_at_once * at_once) {
    shape.team = at_once;
  }
  Slice(shape, packs, problem.max_steps / shape.lanes,
        DivideUp(shape.outputs, kBlockThreads / shape.team), resident_blocks);
  return shape;
}

// The number of rows to read as one so that they fill whole packs, or 1.
int64_t ChooseFold(const Loop<1>& kept, const Loop<1>& reduced, int lanes) {
  const int64_t fold = lanes / std::gcd<int64_t>(kept.InnerSize(), lanes);
  const bool interleaved = kept.InnerStride(0) == 1 && reduced.InnerStride(0) == kept.InnerSize();
  return interleaved && reduced.InnerSize() % fold == 0 && reduced.Count() >= fold * kMinFoldedRows
             ? fold
             : 1;
}

FoldShape ShapeColumns(const FoldProblem& problem, int lanes, int64_t resident_blocks) {
  int64_t fold = ChooseFold(problem.kept, problem.reduced, lanes);
  Loop<1> kept = problem.kept;
  Loop<1> reduced = problem.reduced;
  kept.sizes[kept.rank - 1] *= fold;
  reduced.sizes[reduced.rank - 1] /= fold;
  reduced.strides[0][reduced.rank - 1] *= fold;
  if (!IsAligned(problem.data, kChunkBytes) || !Walk(kept, 0).IsPacked(lanes) ||
      kept.InnerSize() % lanes != 0 || !StridesAlign(reduced, lanes)) {
    lanes = 1;
    fold = 1;
    kept = problem.kept;
    reduced = problem.reduced;
  }

  FoldShape shape{};
  shape.by_columns = true;
  shape.lanes = lanes;
  shape.kept = Walk(kept, 0);
  shape.reduced = Walk(reduced, 0);
  shape.outputs = problem.kept.Count();
  shape.length = reduced.Count();
  shape.columns = kept.Count();
  shape.fold = Divisor(fold);
  shape.channels = Divisor(problem.kept.InnerSize());

  // A group of threads should read one stretch of memory: along a wide row, or down narrow ones.
  const int64_t packs = shape.columns / lanes;
  const int64_t row_packs = kept.InnerSize() / lanes;
  const bool narrow = row_packs < kGroupLanes;
  const int64_t wanted = narrow ? kBlockThreads / row_packs
                                : std::max(DivideUp(2 * resident_blocks * kBlockThreads, packs),
                                           DivideUp(shape.length, problem.max_steps));
  const int64_t busy = std::max<int64_t>(shape.length / (2 * FoldDepth(lanes)), 1);
  int64_t team = std::min(wanted, busy);
  if (!narrow) team = std::min<int64_t>(PowerOfTwoAtLeast(team), kBlockGroups);
  // Narrower blocks are better if they then fill the device with no second kernel.
  for (const int deep : {16, 32}) {
    const int64_t blocks = DivideUp(packs, kBlockThreads / deep);
    if (!narrow && deep <= busy && blocks <= resident_blocks && 3 * blocks >= resident_blocks &&
        shape.length <= deep * std::min(12 * FoldDepth(lanes), problem.max_steps)) {
      team = deep;
    }
  }
  const int64_t across =
      narrow ? kBlockThreads / team / row_packs * row_packs : kBlockThreads / team;
  shape.team = static_cast<int>(team);
  shape.block_packs = Divisor(across);
  Slice(shape, shape.length, problem.max_steps, DivideUp(packs, across), resident_blocks);
  shape.parts *= fold;
  return shape;
}

}  // namespace

FoldShape ShapeFold(const FoldProblem& problem, int64_t resident_blocks) {
  const int lanes = problem.may_pack ? kChunkBytes / problem.element_bytes : 1;
  const bool by_columns =
      problem.kept.Count() > 1 &&
      (problem.reduced.Count() == 1 ||
       std::abs(problem.kept.InnerStride(0)) < std::abs(problem.reduced.InnerStride(0)));
  FoldShape shape = (by_columns ? ShapeColumns : ShapeRows)(problem, lanes, resident_blocks);
  shape.is_short =
      shape.lanes == 1 && shape.parts == 1 && shape.length <= (problem.element_bytes < 8 ? 8 : 6) &&
      shape.outputs >= kShortOutputs * kBlockThreads && shape.outputs <= INT32_MAX / 2 &&
      SpanOf(problem.kept, 0) + SpanOf(problem.reduced, 0) <= INT32_MAX;
  return shape;
}

}  // namespace tensormill::gpu
