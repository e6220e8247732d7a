// Reorder: tiles that cover whole cache lines of both source and destination. A tile is brought
// into the destination's order in the source's type, and then converted on its way out.
#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using Arithmetic = ReorderPlan::Arithmetic;
using enum ReorderPlan::Tensor;

// Rows this long are converted straight into the destination.
constexpr int64_t kLongRowElements = 128;

// A transposition is staged in the second-level cache, in tiles that read and write this much at a
// stretch. Reads get the longer runs, since a core has to wait for those.
constexpr int64_t kStagedBytes = 64 << 10;
constexpr int64_t kStagedSourceRunBytes = 4096;
constexpr int64_t kPixelSourceRunBytes = 1024;
constexpr int64_t kStagedDestinationRunBytes = 256;
constexpr int64_t kMostTaskTiles = kMaxTaskBytes / kStagedBytes;

// Copies each tile through `stage` if there is one.
void MoveTile(const ReorderPlan& plan, const KernelArgs& args, const Tile& tile, char* stage,
              simd::Stores stores) {
  const Strides from = plan.loop.strides[kSource];
  const Strides to = plan.loop.strides[kDestination];
  const int bytes = ElementBytes(plan.source_type);
  const char* source = static_cast<const char*>(args.in[0]) + tile.Offset(from) * bytes;
  Box out(bytes);
  if (stage != nullptr) {
    Box in(bytes);
    tile.AddPacking(from, 1, in);
    in.Copy(source, stage);
    source = stage;
    tile.AddUnpacking(to, 1, out);
  } else {
    for (int axis = tile.rank - 1; axis >= 0; --axis)
      out.Add(tile.sizes[axis], from[axis], to[axis]);
  }
  out.Copy(source, static_cast<char*>(args.out[0]) + tile.Offset(to) * bytes, stores);
}

// Tiles that meet in the destination share cache lines, which cores would pass to and fro. So a
// task has a run of neighbours, which is shortened only to give each thread two tasks.
int64_t TilesPerTask(int64_t tiles, int threads) {
  const int64_t tasks = RoundUp(CeilDiv(tiles, kMostTaskTiles), 2 * threads);
  return CeilDiv(tiles, tasks);
}

void Move(const ReorderPlan& plan, const KernelArgs& args, Context& context) {
  const Loop<3>& loop = plan.loop;
  const Strides from = loop.strides[kSource];
  const int64_t bytes = ElementBytes(plan.source_type);
  const int64_t total_bytes = loop.Count() * bytes;
  const simd::Stores stores = StoresFor(total_bytes);
  const bool streams = stores == simd::Stores::kStreamed;
  // A few dense elements, such as a pixel's channels, move as one.
  const bool in_pixels =
      loop.rank > 2 && loop.InnerStride(kSource) == 1 && loop.InnerSize() * bytes <= 32;

  Tiling tiling(loop);
  const int64_t limit =
      std::clamp<int64_t>(total_bytes / context.threads() / 8, kTileBytes, kStagedBytes) / bytes;
  const int64_t source_run_bytes = in_pixels ? kPixelSourceRunBytes : kStagedSourceRunBytes;
  tiling.Grow(kStagedDestinationRunBytes / bytes).GrowAlong(from, source_run_bytes / bytes, limit);
  // Few rows on either side are as many streams, which need neither large tiles nor a stage.
  const Tile first = tiling.At(0);
  const int along = loop.rank - (in_pixels ? 2 : 1);
  const int64_t unit = in_pixels ? loop.InnerSize() : 1;
  const bool scattered = std::abs(from[along]) > 8 * unit && first.sizes[along] > 8 &&
                         first.count / unit / first.sizes[along] > 8;
  const bool long_runs = loop.InnerStride(kSource) == 1 && loop.InnerSize() * bytes >= 256;
  // Streaming needs whole cache lines, which only a finished tile has.
  const bool staged = streams ? !long_runs : scattered && total_bytes > 4 * kStagedBytes;
  tiling.Grow(staged && !scattered ? kTileBytes / bytes : limit);
  // Reads go on where they stopped if a row of the destination is too long for one task anyway.
  const bool follows_source =
      scattered && streams && loop.sizes[along] > kMostTaskTiles * first.sizes[along];
  if (follows_source) tiling.WalkAlong(from);

  const int64_t tiles = tiling.count();
  const int64_t run = scattered && !follows_source ? TilesPerTask(tiles, context.threads()) : 1;
  context.ParallelFor(CeilDiv(tiles, run), 2 * run * tiling.tile_elements() * bytes,
                      [&](int64_t begin, int64_t end) {
                        alignas(64) char stage[kStagedBytes];
                        tiling.ForEach(
                            begin * run, std::min(end * run, tiles), [&](const Tile& tile) {
                              MoveTile(plan, args, tile, staged ? stage : nullptr, stores);
                            });
                        simd::FinishStores(stores);
                      });
}

class Converter {
 public:
  Converter(const ReorderPlan& plan, const KernelArgs& args, simd::Stores stores)
      : plan_(plan),
        args_(args),
        stores_(stores),
        scales_(plan.arithmetic != Arithmetic::kCast &&
                plan.arithmetic != Arithmetic::kAccumulateOnly),
        read_as_(plan.arithmetic == Arithmetic::kCast ||
                         (scales_ && simd::ScalesFrom(plan.source_type, plan.compute_type))
                     ? plan.source_type
                     : plan.compute_type),
        source_(args.in[0], plan.source_type, strides(kSource), read_as_),
        scale_(args.in[1], plan.compute_type, strides(kChannel), plan.compute_type),
        shift_(args.in[2], plan.compute_type, strides(kChannel), plan.compute_type),
        old_(args.in[3], plan.destination_type, strides(kDestination), plan.compute_type),
        writer_(args.out[0], plan.destination_type, strides(kDestination), stores) {}

  void Convert(const Tile& tile) {
    const DType type = plan_.destination_type;
    const bool by_row =
        tile.InnerSize() >= kLongRowElements && plan_.loop.InnerStride(kDestination) == 1;
    const bool direct =
        stores_ == simd::Stores::kCached && (by_row || tile.IsDense(strides(kDestination)));
    const int64_t length = by_row ? tile.InnerSize() : tile.count;
    const Strides channel = strides(kChannel);
    const bool uniform = std::all_of(channel + (by_row ? tile.rank - 1 : 0), channel + tile.rank,
                                     [](int64_t stride) { return stride == 0; });

    const char* source = source_.Read(tile);
    const char* old = plan_.accumulate ? old_.Read(tile) : nullptr;
    const int compute_bytes = ElementBytes(plan_.compute_type);
    for (int64_t at = 0; at < tile.count; at += length) {
      simd::Coefficients coefficients{.uniform = uniform};
      if (scales_ && uniform) {
        const int64_t offset_bytes = tile.Offset(channel, at) * compute_bytes;
        coefficients.scale = static_cast<const char*>(args_.in[1]) + offset_bytes;
        coefficients.shift = static_cast<const char*>(args_.in[2]) + offset_bytes;
      } else if (scales_) {
        coefficients.scale = scale_.Read(tile) + at * compute_bytes;
        coefficients.shift = shift_.Read(tile) + at * compute_bytes;
      }
      char* out = direct ? static_cast<char*>(args_.out[0]) : results_;
      out += (direct ? tile.Offset(strides(kDestination), at) : at) * ElementBytes(type);
      Compute(source + at * ElementBytes(read_as_), coefficients,
              old != nullptr ? old + at * compute_bytes : nullptr, out, length);
    }
    if (!direct) writer_.Write(tile, type, results_);
  }

 private:
  Strides strides(ReorderPlan::Tensor tensor) const { return plan_.loop.strides[tensor]; }

  void Compute(const char* x, const simd::Coefficients& coefficients, const char* old, char* out,
               int64_t count) {
    const DType compute = plan_.compute_type;
    char* last = compute == plan_.destination_type ? out : computed_;
    if (scales_) {
      // `old` may be the destination itself.
      char* scaled = old != nullptr ? computed_ : last;
      simd::Scale(plan_.arithmetic, read_as_, x, coefficients, scaled, count);
      x = scaled;
    }
    if (old != nullptr) {
      simd::Accumulate(compute, x, plan_.factor, old, last, count);
      x = last;
    }
    if (x == out) return;
    simd::Cast(plan_.arithmetic == Arithmetic::kCast ? read_as_ : compute, x,
               plan_.destination_type, out, count, plan_.cast);
  }

  const ReorderPlan& plan_;
  const KernelArgs& args_;
  const simd::Stores stores_;
  const bool scales_;
  const DType read_as_;
  TileReader source_;
  TileReader scale_;
  TileReader shift_;
  TileReader old_;
  TileWriter writer_;
  alignas(64) char computed_[kTileBytes];
  alignas(64) char results_[kTileBytes];
};

}  // namespace

int64_t WorkspaceBytes(const ReorderPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const ReorderPlan& plan, const KernelArgs& args, Context& context) {
  if (plan.arithmetic == Arithmetic::kCast && plan.source_type == plan.destination_type) {
    if (MoveWithOneDnn(plan, args, context)) return "onednn.reorder";
    Move(plan, args, context);
    return "simd.move";
  }
  const Loop<3>& loop = plan.loop;
  const int source_bytes = ElementBytes(plan.source_type);
  const int destination_bytes = ElementBytes(plan.destination_type);
  const int compute_bytes =
      plan.arithmetic == Arithmetic::kCast ? 1 : ElementBytes(plan.compute_type);
  const Tiling tiling =
      ElementwiseTiling(loop.rank, loop.sizes, {loop.strides[kSource]},
                        std::max({source_bytes, destination_bytes, compute_bytes}));
  // A destination that is read first is in the cache already.
  const simd::Stores stores = args.in[3] == args.out[0]
                                  ? simd::Stores::kCached
                                  : StoresFor(loop.Count() * destination_bytes);

  const int64_t tile_bytes = tiling.tile_elements() * (source_bytes + destination_bytes);
  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    Converter converter(plan, args, stores);
    tiling.ForEach(begin, end, [&](const Tile& tile) { converter.Convert(tile); });
    simd::FinishStores(stores);
  });
  return "simd.convert";
}

}  // namespace tensormill::cpu
