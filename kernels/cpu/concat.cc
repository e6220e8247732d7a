// Concat: a few rows at a time, so that all parts meet in the cache and each line of the output
// goes to memory once.
#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {

int64_t WorkspaceBytes(const ConcatPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const ConcatPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t row_bytes = plan.RowBytes();
  // A tile is some whole rows, or a piece of a long one.
  const int64_t sizes[] = {plan.rows, row_bytes};
  const Tiling tiling = Tiling(2, sizes).Grow(row_bytes > kTileBytes ? 4 * kTileBytes : kTileBytes);
  const simd::Stores stores = StoresFor(plan.rows * row_bytes);
  const auto copy_tile = [&](const Tile& tile) {
    const int64_t row = tile.origin[0];
    int64_t start = 0;
    for (int part = 0; part < plan.parts; start += plan.part_bytes[part++]) {
      const int64_t bytes = plan.part_bytes[part];
      const int64_t first = std::max(start, tile.origin[1]);
      const int64_t end = std::min(start + bytes, tile.origin[1] + tile.sizes[1]);
      if (first >= end) continue;
      simd::CopyRuns(end - first, {tile.sizes[0], bytes, row_bytes}, {1, 0, 0},
                     static_cast<const char*>(args.in[part]) + row * bytes + (first - start),
                     static_cast<char*>(args.out[0]) + row * row_bytes + first, stores);
    }
  };
  context.ParallelFor(tiling.count(), 2 * tiling.tile_elements(), [&](int64_t begin, int64_t end) {
    tiling.ForEach(begin, end, copy_tile);
    simd::FinishStores(stores);
  });
  return "simd.concat";
}

}  // namespace tensormill::cpu
