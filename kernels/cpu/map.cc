// Map: tile by tile, in the narrowest lanes that give the same result as the plan's compute type.
#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

// Casting a whole tile of one input, then of the other and then of the result would use memory a
// stream at a time. Small pieces, fetched ahead, keep all three flowing.
void MapInPieces(const MapPlan& plan, DType lane, DType result, const char* a, const char* b,
                 char* output, int64_t count) {
  constexpr int64_t kPiece = 256;
  alignas(64) char lanes[3][kPiece * sizeof(double)];
  for (int64_t first = 0; first < count; first += kPiece) {
    const int64_t n = std::min(kPiece, count - first);
    const auto piece_of = [&](auto* data, DType type) {
      const int64_t bytes = ElementBytes(type);
      const uintptr_t later = reinterpret_cast<uintptr_t>(data) + (first + 4 * kPiece) * bytes;
      for (int64_t at = 0; at < n * bytes; at += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(later + at));
      }
      return data + first * bytes;
    };
    simd::Cast(plan.a_type, piece_of(a, plan.a_type), lane, lanes[0], n);
    simd::Cast(plan.b_type, piece_of(b, plan.b_type), lane, lanes[1], n);
    simd::Map(plan.kind, lane, lanes[0], lanes[1], lanes[2], n);
    simd::Cast(result, lanes[2], plan.output_type, piece_of(output, plan.output_type), n);
  }
}

}  // namespace

int64_t WorkspaceBytes(const MapPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const MapPlan& plan, const KernelArgs& args, Context& context) {
  const Loop<2>& loop = plan.loop;
  int64_t output_strides[kMaxRank];
  int64_t count = 1;
  for (int axis = loop.rank - 1; axis >= 0; count *= loop.sizes[axis--]) {
    output_strides[axis] = count;
  }

  const DType lane =
      simd::MapLanes(plan.kind, plan.a_type, plan.b_type, plan.compute_type, plan.output_type);
  const DType result = IsComparison(plan.kind) ? DType::kBool : lane;
  const int output_bytes = ElementBytes(plan.output_type);
  const Strides a_strides = loop.strides[MapPlan::kA];
  const Strides b_strides = loop.strides[MapPlan::kB];
  const Tiling tiling = ElementwiseTiling(loop.rank, loop.sizes, {a_strides, b_strides},
                                          std::max(ElementBytes(lane), output_bytes));
  const simd::Stores stores = StoresFor(count * output_bytes);
  const int64_t tile_bytes = tiling.tile_elements() * (2 * ElementBytes(lane) + output_bytes);
  const bool in_pieces = plan.a_type != lane && plan.b_type != lane &&
                         loop.InnerStride(MapPlan::kA) == 1 && loop.InnerStride(MapPlan::kB) == 1 &&
                         loop.InnerSize() >= 64;

  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    TileReader a(args.in[0], plan.a_type, a_strides, in_pieces ? plan.a_type : lane);
    TileReader b(args.in[1], plan.b_type, b_strides, in_pieces ? plan.b_type : lane);
    TileWriter output(args.out[0], plan.output_type, output_strides, stores);
    alignas(64) char results[kTileBytes];
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      const DType type = in_pieces ? plan.output_type : result;
      char* place = output.Place(tile, type);
      char* target = place != nullptr ? place : results;
      if (in_pieces) {
        MapInPieces(plan, lane, result, a.Read(tile), b.Read(tile), target, tile.count);
      } else {
        simd::Map(plan.kind, lane, a.Read(tile), b.Read(tile), target, tile.count);
      }
      if (place == nullptr) output.Write(tile, type, results);
    });
    simd::FinishStores(stores);
  });
  return "simd.map";
}

}  // namespace tensormill::cpu
