// TopK, on keys. Rows that are short, or that lie side by side in memory, are ranked by insertion,
// one in each lane. Any other row is filtered against the k-th best key so far, and only what
// passes is sorted; if there are too few rows for the threads, each is cut into parts whose winners
// meet. If much of such a row is wanted, it is partitioned instead, and the parts are sorted.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "kernels/cpu/fused/consumers.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/ranker.h"
#include "kernels/cpu/simd/sort.h"

namespace tensormill::cpu {
namespace {

using enum TopKPlan::Tensor;

// Beyond this many comparisons a row, filtering and sorting beats insertion.
constexpr int64_t kMaxInsertionSteps = 768;
constexpr int64_t kStackCandidateBytes = 96 << 10;
constexpr int64_t kMinPartBytes = 256 << 10;
// The most that a group's candidates may take, for each part.
constexpr int64_t kGroupCandidateBytes = 1 << 20;

// An element takes about as long as moving this much.
int64_t ElementCostBytes(const FusedPlan* fused) {
  return 8 + (fused != nullptr ? LazyTiles(*fused).element_bytes : 0);
}

bool RanksSideBySide(const TopKPlan& plan, int threads) {
  if (ElementBytes(plan.input_type) == 8 || plan.length > INT32_MAX ||
      plan.k > simd::kMaxColumnRanks)
    return false;
  if (plan.k * plan.length <= kMaxInsertionSteps) return plan.rows.Count() >= 8;
  return std::abs(plan.rows.InnerStride(kInput)) < std::abs(plan.input_stride) &&
         plan.rows.InnerSize() >= 8 && plan.rows.Count() >= 16 * threads;
}

RankingLayout LayOut(const TopKPlan& plan, const FusedPlan* fused, int threads) {
  RankingLayout layout{.wide = ElementBytes(plan.input_type) == 8 || plan.length > UINT32_MAX,
                       .side_by_side = RanksSideBySide(plan, threads)};
  if (layout.side_by_side) return layout;
  const int64_t rows = plan.rows.Count();
  constexpr int64_t kManyRanks = 16 << 10;
  if (fused == nullptr && rows < 2 * threads && plan.k >= std::max(kManyRanks, plan.length / 4)) {
    layout.sorts = true;
    layout.candidate_bytes = simd::Selector::StorageBytes(layout.wide, plan.length, plan.length, 0);
    layout.storages = 1;
    return layout;
  }
  const bool multiplies = fused != nullptr && fused->producer == FusedPlan::Producer::kMatmul;
  if (multiplies) layout.block = std::min(layout.block, LazyTiles(*fused).run);
  layout.candidate_bytes =
      simd::Selector::StorageBytes(layout.wide, plan.k, plan.length, layout.block);
  if (multiplies) {
    layout.group = std::min({rows, RankingLayout::kMaxGroup, LazyTiles::kMaxElements / layout.block,
                             CeilDiv(kGroupCandidateBytes, layout.candidate_bytes)});
  }
  const int64_t groups = CeilDiv(rows, layout.group);
  const bool may_cut = fused == nullptr || !LazyTiles(*fused).needs_whole_rows;
  if (may_cut && groups < 2 * threads && threads > 1) {
    const int64_t shortest = CeilDiv(kMinPartBytes, layout.group * ElementCostBytes(fused));
    const int64_t most = plan.length / std::max({shortest, layout.block, 16 * plan.k});
    layout.parts = std::clamp<int64_t>(most, 1, CeilDiv(4 * threads, groups));
  }
  if (layout.parts > 1) {
    layout.storages = rows * layout.parts;
  } else if (layout.group * layout.candidate_bytes > kStackCandidateBytes) {
    layout.storages = layout.group * std::min<int64_t>(groups, threads);
  }
  return layout;
}

void SortRow(const TopKPlan& plan, const KernelArgs& args, const RankingLayout& layout, int64_t row,
             Context& context) {
  char* const storage = context.workspace();
  context.ParallelFor(plan.length, 32, [&](int64_t begin, int64_t end) {
    Ranker(plan, nullptr, args, layout, context).List(row, begin, end, storage);
  });
  // Enough parts to keep the threads busy, and for each to be over soon.
  constexpr int64_t kMostParts = 1024;
  const auto parts = static_cast<int64_t>(std::bit_ceil<uint64_t>(
      std::min(std::max<int64_t>(2 * context.threads(), plan.length >> 20), kMostParts)));
  int64_t bounds[kMostParts + 1] = {};
  bounds[parts] = plan.length;
  for (int64_t step = parts; step > 1 && !context.ShouldStop(); step /= 2) {
    context.ParallelFor(parts / step, kMaxTaskBytes, [&](int64_t i, int64_t /*end*/) {
      const int64_t begin = bounds[i * step];
      const int64_t count = begin < plan.k ? bounds[(i + 1) * step] - begin : 0;
      bounds[i * step + step / 2] =
          begin +
          (layout.wide
               ? simd::PartitionDescending(reinterpret_cast<Int128*>(storage) + begin, count)
               : simd::PartitionDescending(reinterpret_cast<int64_t*>(storage) + begin, count));
    });
  }
  if (context.stopped()) return;
  context.ParallelFor(parts, kMaxTaskBytes, [&](int64_t i, int64_t /*end*/) {
    Ranker(plan, nullptr, args, layout, context)
        .SortAndWrite(row, bounds[i], bounds[i + 1], storage);
  });
}

}  // namespace

int64_t WorkspaceBytes(const TopKPlan& plan, int threads) {
  return WorkspaceBytes(plan, nullptr, threads);
}

const char* Run(const TopKPlan& plan, const KernelArgs& args, Context& context) {
  return Run(plan, nullptr, args, context);
}

int64_t WorkspaceBytes(const TopKPlan& plan, const FusedPlan* fused, int threads) {
  const RankingLayout layout = LayOut(plan, fused, threads);
  return layout.storages * layout.candidate_bytes;
}

const char* Run(const TopKPlan& plan, const FusedPlan* fused, const KernelArgs& args,
                Context& context) {
  const RankingLayout layout = LayOut(plan, fused, context.threads());
  const auto in_parallel = [&](int64_t count, int64_t item_bytes, const auto& body) {
    context.ParallelFor(count, item_bytes, [&](int64_t begin, int64_t end) {
      WithLazyTensor(fused, args, context, [&](LazyTensor* lazy) {
        Ranker ranker(plan, lazy, args, layout, context);
        body(ranker, begin, end);
      });
    });
  };
  const int64_t rows = plan.rows.Count();
  const int64_t row_bytes = plan.length * ElementCostBytes(fused) + plan.k * 64;
  if (layout.sorts) {
    for (int64_t row = 0; row < rows && !context.stopped(); ++row) {
      SortRow(plan, args, layout, row, context);
    }
    return "simd.top_k_sort";
  }
  if (layout.side_by_side) {
    // Dense rows are read whole, and others in wide strips.
    const int64_t wanted =
        plan.input_stride == 1 ? Ranker::kTileKeys / plan.length : rows / context.threads();
    const int64_t most = simd::ColumnRanks::kCapacity / (plan.k + 1) / 16 * 16;
    const Tiling tiling = Tiling(plan.rows).Grow(std::clamp<int64_t>(wanted, 16, most));
    in_parallel(tiling.count(), tiling.tile_elements() * row_bytes,
                [&](Ranker& ranker, int64_t begin, int64_t end) {
                  tiling.ForEach(begin, end,
                                 [&](const Tile& tile) { ranker.RankSideBySide(tile); });
                });
    return "simd.top_k_insertion";
  }

  const int64_t group = layout.group;
  const int64_t groups = CeilDiv(rows, group);
  const int64_t parts = layout.parts;
  if (parts > 1) {
    in_parallel(groups * parts, group * row_bytes / parts,
                [&](Ranker& ranker, int64_t begin, int64_t end) {
                  for (int64_t item = begin; item < end; ++item) {
                    ranker.RankPart(item / parts * group, item % parts, context.workspace());
                  }
                });
    in_parallel(rows, plan.k * parts * 64, [&](Ranker& ranker, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end && !context.stopped(); ++row) {
        ranker.JoinParts(row, context.workspace());
      }
    });
  } else if (layout.storages == 0) {
    in_parallel(groups, group * (row_bytes + 1024),
                [&](Ranker& ranker, int64_t begin, int64_t end) {
                  alignas(64) char storage[kStackCandidateBytes];
                  ranker.RankRows(begin * group, std::min(end * group, rows), storage);
                });
  } else {
    // Each storage takes groups until none is left.
    std::atomic<int64_t> next = 0;
    in_parallel(
        layout.storages / group, kMinParallelBytes, [&](Ranker& ranker, int64_t index, int64_t) {
          char* storage = context.workspace() + index * group * layout.candidate_bytes;
          for (int64_t item = next++; item < groups && !context.ShouldStop(); item = next++) {
            ranker.RankRows(item * group, std::min((item + 1) * group, rows), storage);
          }
        });
  }
  return "simd.top_k_filter";
}

}  // namespace tensormill::cpu
