// Gather: the innermost loop runs over whichever is long: the slots, or the axes around them.
#include <algorithm>
#include <array>

#include "kernels/core/convert.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

// Fewer steps than this do not repay a call.
constexpr int64_t kFew = 16;

// For slices that are dense, or have few elements.
void GatherBySlots(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t bytes = plan.element_bytes;
  const int64_t elements = plan.inner.Count();
  const int64_t slice_bytes = elements * bytes;
  const bool dense = elements == 1 || (plan.inner.rank == 1 && plan.inner.InnerStride(0) == 1);
  // Where most lines of each outer position will be read, they come far faster in order.
  const int64_t span_bytes = plan.outer.InnerStride(0) * bytes;
  const bool fetch =
      slice_bytes < 64 && span_bytes <= std::min<int64_t>(plan.count * 64, 256 << 10);
  const int64_t fetched_bytes = fetch ? span_bytes : 0;
  const auto* slots = static_cast<const char*>(args.in[0]);
  context.ParallelFor(
      plan.outer.Count() * plan.count, 2 * slice_bytes + 16, [&](int64_t begin, int64_t end) {
        int64_t outer = begin / plan.count;
        for (int64_t slot = begin % plan.count; begin < end; ++outer, slot = 0) {
          const simd::Places places{slots + slot * ElementBytes(plan.slot_type), plan.slot_type,
                                    std::min(end - begin, plan.count - slot), bytes};
          const char* data =
              static_cast<const char*>(args.in[1]) + plan.outer.Offset(0, outer) * bytes;
          char* out = static_cast<char*>(args.out[0]) + begin * slice_bytes;
          for (int64_t at = 0; at < fetched_bytes; at += 64) __builtin_prefetch(data + at);
          for (int64_t j = 0; j < (dense ? 1 : elements); ++j) {
            simd::GatherRuns(data + plan.inner.Offset(0, j) * bytes, places,
                             dense ? slice_bytes : bytes, out + j * bytes, slice_bytes);
          }
          begin += places.count;
        }
      });
}

// Copies a box of outer and inner positions for each slot.
void GatherByBoxes(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t bytes = plan.element_bytes;
  const int64_t elements = plan.inner.Count();
  const int64_t limit = kTileBytes / bytes;
  const Tiling inner_tiles = Tiling(plan.inner).Grow(limit);
  const Tiling outer_tiles = Tiling(plan.outer).Grow(limit / elements / std::min(plan.count, kFew));
  const auto dense_strides = [](const Loop<1>& loop, int64_t step) {
    std::array<int64_t, kMaxRank> strides{};
    for (int axis = loop.rank - 1; axis >= 0; step *= loop.sizes[axis--]) strides[axis] = step;
    return strides;
  };
  const auto inner_out = dense_strides(plan.inner, 1);
  const auto outer_out = dense_strides(plan.outer, plan.count * elements);

  const int64_t pieces = inner_tiles.count();
  const int64_t box_bytes = outer_tiles.tile_elements() * inner_tiles.tile_elements() * bytes;
  context.ParallelFor(outer_tiles.count() * plan.count * pieces, 2 * box_bytes + 256,
                      [&](int64_t begin, int64_t end) {
                        for (int64_t item = begin; item < end; ++item) {
                          const Tile inner = inner_tiles.At(item % pieces);
                          const int64_t slot = item / pieces % plan.count;
                          const Tile outer = outer_tiles.At(item / pieces / plan.count);
                          Box box(bytes);
                          inner.AddPacking(plan.inner.strides[0], 1, box);
                          outer.AddPacking(plan.outer.strides[0], plan.count * elements, box);
                          const int64_t from = outer.Offset(plan.outer.strides[0]) +
                                               LoadAs<int64_t>(plan.slot_type, args.in[0], slot) +
                                               inner.Offset(plan.inner.strides[0]);
                          const int64_t to = outer.Offset(outer_out.data()) + slot * elements +
                                             inner.Offset(inner_out.data());
                          box.Copy(static_cast<const char*>(args.in[1]) + from * bytes,
                                   static_cast<char*>(args.out[0]) + to * bytes);
                        }
                      });
}

}  // namespace

int64_t WorkspaceBytes(const GatherPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t elements = plan.inner.Count();
  const bool dense = plan.inner.rank == 1 && plan.inner.InnerStride(0) == 1;
  const bool small_slices = elements <= (dense ? kTileBytes / plan.element_bytes : kFew);
  if (small_slices && (plan.count >= kFew || plan.outer.Count() < kFew)) {
    GatherBySlots(plan, args, context);
    return "simd.gather_slots";
  }
  GatherByBoxes(plan, args, context);
  return "simd.gather_boxes";
}

}  // namespace tensormill::cpu
