#include "kernels/cpu/locate.h"

#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/slots.h"

namespace tensormill::cpu {

using enum LocatePlan::Tensor;

Locator::Locator(const LocatePlan& plan, const void* indices, Context& context)
    : plan_(plan), indices_(static_cast<const char*>(indices)), context_(context) {
  const bool small = std::all_of(plan.sizes, plan.sizes + plan.components,
                                 [](int64_t size) { return size <= INT32_MAX; });
  lane_ = small && HoldsExactly(DType::kInt32, plan.index_type) ? DType::kInt32 : DType::kInt64;
}

Tiling Locator::Tiles(const LocatePlan& plan, int64_t most_tuples) {
  return Tiling(plan.tuples).Grow(std::min(most_tuples, kMaxTuples / std::max(plan.components, 1)));
}

int64_t Locator::FirstTuple(const LocatePlan& plan, const Tile& tile) {
  int64_t first = 0;
  for (int axis = 0; axis < tile.rank; ++axis) {
    first = first * plan.tuples.sizes[axis] + tile.origin[axis];
  }
  return first;
}

bool Locator::Locate(const Tile& tile, void* slots) {
  if (failed_) return false;
  const Strides strides = plan_.tuples.strides[kSlot];
  if (!tile.SameShape(listed_)) {
    tile.ListOffsets(strides, offsets_);
    simd::Cast(DType::kInt64, offsets_, plan_.slot_type, starts_, tile.count);
    listed_ = tile;
  }
  const simd::Tuples tuples{.indices = plan_.components > 0 ? Read(tile) : nullptr,
                            .type = lane_,
                            .count = tile.count,
                            .starts = starts_,
                            .first_slot = plan_.first_slot + tile.Offset(strides)};
  failed_ = !simd::MakeSlots(plan_, tuples, slots);
  if (failed_) context_.NoteBadIndex(FindFault(tile, tuples.indices));
  return !failed_;
}

const char* Locator::Read(const Tile& tile) {
  const Strides strides = plan_.tuples.strides[kIndices];
  const int bytes = ElementBytes(plan_.index_type);
  Box box(bytes);
  tile.AddPacking(strides, 1, box);
  box.Add(plan_.components, plan_.component_stride, tile.count);
  const char* first = indices_ + tile.Offset(strides) * bytes;
  box.Copy(first, packed_);
  upcoming_ = first + tile.count * plan_.components * bytes;
  if (bytes == ElementBytes(lane_)) return packed_;
  simd::Cast(plan_.index_type, packed_, lane_, converted_, tile.count * plan_.components);
  return converted_;
}

IndexFault Locator::FindFault(const Tile& tile, const char* indices) const {
  for (int64_t position = 0;; ++position) {
    const int64_t component = position % plan_.components;
    const int64_t size = plan_.sizes[component];
    int64_t index = 0;
    const int64_t at = component * tile.count + position / plan_.components;
    simd::Cast(lane_, indices + at * ElementBytes(lane_), DType::kInt64, &index, 1);
    if (index < size && index >= (IsSigned(plan_.index_type) ? -size : 0)) continue;
    return {.position = FirstTuple(plan_, tile) * plan_.components + position,
            .value = static_cast<uint64_t>(index)};
  }
}

bool LocateAll(const LocatePlan& plan, const void* indices, void* slots, Context& context) {
  const Tiling tiling = Locator::Tiles(plan);
  const int64_t tile_bytes = tiling.tile_elements() * Locator::TupleBytes(plan);
  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    Locator locator(plan, indices, context);
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      const int64_t first = Locator::FirstTuple(plan, tile);
      locator.Locate(tile, static_cast<char*>(slots) + first * ElementBytes(plan.slot_type));
    });
  });
  return !context.stopped() && !context.bad_index();
}

int64_t WorkspaceBytes(const LocatePlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const LocatePlan& plan, const KernelArgs& args, Context& context) {
  LocateAll(plan, args.in[0], args.out[0], context);
  return "simd.locate";
}

}  // namespace tensormill::cpu
