// Gather: the innermost loop runs over whichever is long: the slots, or the axes around them. Each
// index is read once. Its slot is used at once, or if it serves many outer positions is stored
// first.
#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "kernels/core/convert.h"
#include "kernels/cpu/locate.h"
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

auto SliceCopier(const GatherPlan& plan) {
  if (plan.invalid_slot < 0) return CopySlices;
  return plan.slot_type == DType::kUInt32 ? CopyOrFillSlices<uint32_t> : CopyOrFillSlices<int64_t>;
}

// Checks and uses tuples [first, first + count), which lie on the innermost axis. Says whether all
// are good.
template <typename Index, typename Element>
bool PickElements(const LocatePlan& plan, const KernelArgs& args, int64_t first, int64_t count,
                  Context& context) {
  using enum LocatePlan::Tensor;
  const auto* indices = static_cast<const Index*>(args.in[0]) + plan.tuples.Offset(kIndices, first);
  const auto* data =
      static_cast<const Element*>(args.in[1]) + plan.first_slot + plan.tuples.Offset(kSlot, first);
  auto* out = static_cast<Element*>(args.out[0]) + first;
  const auto size = static_cast<uint64_t>(plan.sizes[0]);
  const int64_t step = plan.tuples.InnerStride(kSlot);
  const int64_t weight = plan.weights[0];
  // Where each row of indices picks from a row of its own, the next one comes faster in order.
  const int64_t next_row =
      plan.tuples.rank > 1 ? plan.tuples.strides[kSlot][plan.tuples.rank - 2] : 0;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(data) +
                          (next_row + first % plan.tuples.InnerSize()) * sizeof(Element);
  constexpr int64_t kGroup = 8;
  const auto pick = [&](int64_t i) {
    const int64_t given = __atomic_load_n(indices + i, __ATOMIC_RELAXED);
    const uint64_t index = given + (given >> 63 & size);
    if (index >= size) [[unlikely]] {
      context.NoteBadIndex({.position = first + i, .value = static_cast<uint64_t>(given)});
      return false;
    }
    out[i] = data[i * step + static_cast<int64_t>(index) * weight];
    return true;
  };
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(indices + i) + 1024));
    if (next_row != 0)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + i * sizeof(Element)));
#pragma GCC unroll 8
    for (int64_t j = 0; j < kGroup; ++j) {
      if (!pick(i + j)) return false;
    }
  }
  for (; i < count; ++i) {
    if (!pick(i)) return false;
  }
  return true;
}

using Picker = bool (*)(const LocatePlan&, const KernelArgs&, int64_t, int64_t, Context&);

template <typename Index>
Picker PickerOf(int element_bytes) {
  if (element_bytes == 1) return PickElements<Index, uint8_t>;
  if (element_bytes == 2) return PickElements<Index, uint16_t>;
  return element_bytes == 4 ? PickElements<Index, uint32_t> : PickElements<Index, uint64_t>;
}

// Null unless single elements are picked by long runs of single indices of a common type.
Picker PickerOf(const GatherPlan& plan) {
  const LocatePlan& locate = plan.source.locate;
  if (plan.inner.Count() > 1 || locate.components != 1 || locate.tolerant ||
      locate.tuples.InnerStride(LocatePlan::kIndices) != 1 ||
      locate.tuples.InnerSize() < 4 * kFew) {
    return nullptr;
  }
  if (locate.index_type == DType::kUInt8) return PickerOf<uint8_t>(plan.element_bytes);
  if (locate.index_type == DType::kInt32) return PickerOf<int32_t>(plan.element_bytes);
  return locate.index_type == DType::kInt64 ? PickerOf<int64_t>(plan.element_bytes) : nullptr;
}

void GatherElements(const GatherPlan& plan, Picker pick, const KernelArgs& args, Context& context) {
  const int64_t row = plan.source.locate.tuples.InnerSize();
  context.ParallelFor(plan.count, 32, [&](int64_t first, int64_t end) {
    while (first < end) {
      const int64_t count = std::min(end - first, row - first % row);
      if (!pick(plan.source.locate, args, first, count, context)) return;
      first += count;
    }
  });
}

// For one outer position and small slices.
void GatherByTiles(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const LocatePlan& locate = plan.source.locate;
  const int64_t slice_bytes = plan.inner.Count() * plan.element_bytes;
  const Tiling tiling = Locator::Tiles(locate, 4 * kTileBytes / slice_bytes);
  const int64_t tile_bytes =
      tiling.tile_elements() * (2 * slice_bytes + 16 + Locator::TupleBytes(locate));
  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    Locator locator(locate, args.in[0], context);
    alignas(64) char slots[Locator::kMaxTuples * sizeof(int64_t)];
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      if (!locator.Locate(tile, slots)) return;
      SliceCopier(plan)(
          plan, static_cast<const char*>(args.in[1]),
          {slots, plan.slot_type, tile.count, plan.element_bytes},
          static_cast<char*>(args.out[0]) + Locator::FirstTuple(locate, tile) * slice_bytes);
    });
  });
}

// For slices that are dense, or have few elements. It and the next take stored slots.
void GatherBySlots(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t bytes = plan.element_bytes;
  const int64_t slice_bytes = plan.inner.Count() * bytes;
  const auto copy = SliceCopier(plan);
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

bool HasSmallSlices(const GatherPlan& plan) {
  const bool dense = plan.inner.rank == 1 && plan.inner.InnerStride(0) == 1;
  return plan.inner.Count() <= (dense ? kTileBytes / plan.element_bytes : kFew);
}

bool StoresSlots(const GatherPlan& plan) { return plan.outer.Count() > 1 || !HasSmallSlices(plan); }

}  // namespace

int64_t WorkspaceBytes(const GatherPlan& plan, int /*threads*/) {
  return StoresSlots(plan) ? SlotsBytes(plan.source.locate) : 0;
}

const char* Run(const GatherPlan& plan, const KernelArgs& args, Context& context) {
  if (!StoresSlots(plan)) {
    if (const Picker pick = PickerOf(plan)) {
      GatherElements(plan, pick, args, context);
      return "simd.gather_elements";
    }
    GatherByTiles(plan, args, context);
    return "simd.gather_tiles";
  }
  KernelArgs with_slots = args;
  with_slots.in[0] = context.workspace();
  const bool by_slots = HasSmallSlices(plan) && (plan.count >= kFew || plan.outer.Count() < kFew);
  if (LocateAll(plan.source.locate, args.in[0], context.workspace(), context)) {
    (by_slots ? GatherBySlots : GatherByBoxes)(plan, with_slots, context);
  }
  return by_slots ? "simd.gather_slots" : "simd.gather_boxes";
}

}  // namespace tensormill::cpu
