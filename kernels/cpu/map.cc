// Map: tile by tile, in the narrowest lanes that give the same result as the plan's compute type.
#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

DType LaneType(const MapPlan& plan) {
  if (IsFloat(plan.compute_type)) return plan.compute_type;
  // A result that wraps in the lanes is still right if the output wraps too, and is no wider.
  const bool wraps = plan.kind < MapKind::kMin;
  for (const DType lane : {DType::kUInt8, DType::kInt16, DType::kInt32}) {
    if (!HoldsExactly(lane, plan.a_type) || !HoldsExactly(lane, plan.b_type)) continue;
    if (!wraps) return lane;
    if (IsInteger(plan.output_type) && ElementBytes(plan.output_type) <= ElementBytes(lane)) {
      return lane;
    }
  }
  return plan.compute_type;
}

}  // namespace

const char* Run(const MapPlan& plan, const KernelArgs& args, Context& context) {
  const Loop<2>& loop = plan.loop;
  int64_t output_strides[kMaxRank];
  int64_t count = 1;
  for (int axis = loop.rank - 1; axis >= 0; count *= loop.sizes[axis--]) {
    output_strides[axis] = count;
  }

  const DType lane = LaneType(plan);
  const DType result = IsComparison(plan.kind) ? DType::kBool : lane;
  const int output_bytes = ElementBytes(plan.output_type);
  const Strides a_strides = loop.strides[MapPlan::kA];
  const Strides b_strides = loop.strides[MapPlan::kB];
  const Tiling tiling = ElementwiseTiling(loop.rank, loop.sizes, {a_strides, b_strides},
                                          std::max(ElementBytes(lane), output_bytes));
  const simd::Stores stores = StoresFor(count * output_bytes);
  const int64_t tile_bytes = tiling.tile_elements() * (2 * ElementBytes(lane) + output_bytes);

  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    TileReader a(args.in[0], plan.a_type, a_strides, lane);
    TileReader b(args.in[1], plan.b_type, b_strides, lane);
    TileWriter output(args.out[0], plan.output_type, output_strides, stores);
    alignas(64) char results[kTileBytes];
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      char* place = output.Place(tile, result);
      simd::Map(plan.kind, lane, a.Read(tile), b.Read(tile), place != nullptr ? place : results,
                tile.count);
      if (place == nullptr) output.Write(tile, result, results);
    });
    simd::FinishStores(stores);
  });
  return "simd.map";
}

}  // namespace tensormill::cpu
