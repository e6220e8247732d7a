// A fused kernel: its consumer walks a LazyTensor, and with none that tensor is stored.
#include <algorithm>

#include "kernels/cpu/fused/consumers.h"
#include "kernels/cpu/fused/lazy_tensor.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using Consumer = FusedPlan::Consumer;

void Store(const FusedPlan& plan, const KernelArgs& args, Context& context) {
  // Only a product gains from tiles that are not one run, and a resize from whole rows.
  int64_t row = plan.Count();
  if (plan.producer == FusedPlan::Producer::kMatmul) row = plan.matmul.RowLength();
  if (plan.producer == FusedPlan::Producer::kBilinear) row = plan.bilinear.RowLength();
  const int64_t sizes[] = {plan.Count() / row, row};
  const int64_t strides[] = {row, 1};
  const LazyTiles tiles(plan);
  Tiling tiling(2, sizes);
  tiling.Grow(std::min(row, tiles.run)).GrowAcross(tiles.elements);

  const int64_t bytes = ElementBytes(plan.formula.result_type());
  const simd::Stores stores = StoresFor(plan.Count() * bytes);
  const int64_t tile_bytes = tiling.tile_elements() * tiles.element_bytes;
  context.ParallelFor(
      tiling.count(), tile_bytes, LazyTiles::kTaskBytes, [&](int64_t begin, int64_t end) {
        LazyTensor lazy(plan, args, context);
        tiling.ForEach(begin, end, [&](const Tile& tile) {
          const LazyTensor::Runs runs{tile.Offset(strides), tile.sizes[1], tile.sizes[0], row};
          char* place = static_cast<char*>(args.out[0]) + runs.first * bytes;
          if (stores == simd::Stores::kCached && tile.IsDense(strides))
            return lazy.Read(runs, place);
          Box box(bytes);
          tile.AddUnpacking(strides, 1, box);
          box.Copy(lazy.Read(runs), place, stores);
        });
        simd::FinishStores(stores);
      });
}

}  // namespace

int64_t WorkspaceBytes(const FusedPlan& plan, int threads) {
  switch (plan.consumer) {
    case Consumer::kReduce:
      return WorkspaceBytes(plan.reduce, &plan, threads);
    case Consumer::kIndexReduce:
      return WorkspaceBytes(plan.index_reduce, &plan, threads);
    case Consumer::kTopK:
      return WorkspaceBytes(plan.top_k, &plan, threads);
    default:
      return 0;
  }
}

const char* Run(const FusedPlan& plan, const KernelArgs& args, Context& context) {
  switch (plan.consumer) {
    case Consumer::kReduce:
      Run(plan.reduce, &plan, args, context);
      return "simd.fused.reduce";
    case Consumer::kIndexReduce:
      Run(plan.index_reduce, &plan, args, context);
      return "simd.fused.search";
    case Consumer::kTopK:
      Run(plan.top_k, &plan, args, context);
      return "simd.fused.top_k";
    default:
      Store(plan, args, context);
      return "simd.fused.store";
  }
}

}  // namespace tensormill::cpu
