// Gather: the innermost loop runs over whichever is long: the slots, or the axes around them.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/core/convert.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

// Fewer steps than this do not repay a call.
constexpr int64_t kFew = 16;

// Copies the slice at each place.
void CopySlices(const GatherPlan& plan, const char* data, const simd::Places& places, char* out) {
  const int64_t bytes = plan.element_bytes;
  const int64_t elements = plan.inner.Count();
  const bool dense = elements == 1 || (plan.inner.rank == 1 && plan.inner.InnerStride(0) == 1);
  for (int64_t j = 0; j < (dense ? 1 : elements); ++j) {
    simd::GatherRuns(data + plan.inner.Offset(0, j) * bytes, places,
                     dense ? elements * bytes : bytes, out + j * bytes, elements * bytes);
  }
}

// An invalid slot first reads slot 0, which lies in the data, and its slice is then overwritten.
template <typename Slot>
void CopyOrFillSlices(const GatherPlan& plan, const char* data, const simd::Places& places,
                      char* out) {
  constexpr int64_t kBatch = 1024;
  const int64_t slice_bytes = plan.inner.Count() * plan.element_bytes;
  const int64_t most = std::clamp<int64_t>(kTileBytes / slice_bytes, kFew, kBatch);
  const auto invalid = static_cast<Slot>(plan.invalid_slot);
  Slot valid[kBatch];
  int missing[kBatch];
  for (int64_t first = 0; first < places.count; first += most, out += most * slice_bytes) {
    const Slot* slots = static_cast<const Slot*>(places.offsets) + first;
    const int64_t count = std::min(most, places.count - first);
    int misses = 0;
    for (int i = 0; i < count; ++i) {
      valid[i] = slots[i] == invalid ? 0 : slots[i];
      missing[misses] = i;
      misses += slots[i] == invalid ? 1 : 0;
    }
    CopySlices(plan, data, {valid, places.type, count, places.scale_bytes}, out);
    for (int i = 0; i < misses; ++i) {
      char* slice = out + missing[i] * slice_bytes;
      int64_t at = 0;
      for (; at + 8 <= slice_bytes; at += 8) std::memcpy(slice + at, &plan.fill, 8);
      for (; at < slice_bytes; ++at) slice[at] = reinterpret_cast<const char*>(&plan.fill)[at % 8];
    }
  }
}

// For slices that are dense, or have few elements.
void GatherBySlots(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t bytes = plan.element_bytes;
  const int64_t slice_bytes = plan.inner.Count() * bytes;
  const auto copy = plan.invalid_slot < 0              ? CopySlices
                    : plan.slot_type == DType::kUInt32 ? CopyOrFillSlices<uint32_t>
                                                       : CopyOrFillSlices<int64_t>;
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
          copy(plan, data, places, out);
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
  const auto copy_boxes = [&](int64_t begin, int64_t end) {
    constexpr int64_t kRepeating[kMaxRank] = {};
    for (int64_t item = begin; item < end; ++item) {
      const Tile inner = inner_tiles.At(item % pieces);
      const int64_t index = item / pieces % plan.count;
      const Tile outer = outer_tiles.At(item / pieces / plan.count);
      const auto slot = LoadAs<int64_t>(plan.slot_type, args.in[0], index);
      const bool valid = slot != plan.invalid_slot;
      Box box(bytes);
      inner.AddPacking(valid ? plan.inner.strides[0] : kRepeating, 1, box);
      outer.AddPacking(valid ? plan.outer.strides[0] : kRepeating, plan.count * elements, box);
      const int64_t from =
          outer.Offset(plan.outer.strides[0]) + slot + inner.Offset(plan.inner.strides[0]);
      const int64_t to =
          outer.Offset(outer_out.data()) + index * elements + inner.Offset(inner_out.data());
      box.Copy(valid ? static_cast<const char*>(args.in[1]) + from * bytes
                     : reinterpret_cast<const char*>(&plan.fill),
               static_cast<char*>(args.out[0]) + to * bytes);
    }
  };
  context.ParallelFor(outer_tiles.count() * plan.count * pieces, 2 * box_bytes + 256, copy_boxes);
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
