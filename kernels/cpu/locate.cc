// Locate: copies a tile of indices, one component after another, to where no client can change
// them, and only then checks and combines them.
#include <algorithm>
#include <optional>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/slots.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum LocatePlan::Tensor;

constexpr int64_t kTileIndices = kTileBytes / sizeof(int64_t);

class Locator {
 public:
  Locator(const LocatePlan& plan, const KernelArgs& args) : plan_(plan), args_(args) {
    const bool small = std::all_of(plan.sizes, plan.sizes + plan.components,
                                   [](int64_t size) { return size <= INT32_MAX; });
    lane_ = small && HoldsExactly(DType::kInt32, plan.index_type) ? DType::kInt32 : DType::kInt64;
  }

  // Writes the tile's slots, and returns its first bad index.
  std::optional<IndexFault> Locate(const Tile& tile) {
    int64_t first_tuple = 0;
    for (int axis = 0; axis < tile.rank; ++axis) {
      first_tuple = first_tuple * plan_.tuples.sizes[axis] + tile.origin[axis];
    }
    void* slots = static_cast<char*>(args_.out[0]) + first_tuple * ElementBytes(plan_.slot_type);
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
    if (simd::MakeSlots(plan_, tuples, slots)) return std::nullopt;

    for (int64_t position = 0;; ++position) {
      const int64_t component = position % plan_.components;
      const int64_t size = plan_.sizes[component];
      int64_t index = 0;
      const int64_t at = component * tile.count + position / plan_.components;
      simd::Cast(lane_, tuples.indices + at * ElementBytes(lane_), DType::kInt64, &index, 1);
      if (index < size && index >= (IsSigned(plan_.index_type) ? -size : 0)) continue;
      return IndexFault{.position = first_tuple * plan_.components + position,
                        .value = static_cast<uint64_t>(index)};
    }
  }

 private:
  const char* Read(const Tile& tile) {
    const Strides strides = plan_.tuples.strides[kIndices];
    const int bytes = ElementBytes(plan_.index_type);
    Box box(bytes);
    tile.AddPacking(strides, 1, box);
    box.Add(plan_.components, plan_.component_stride, tile.count);
    box.Copy(static_cast<const char*>(args_.in[0]) + tile.Offset(strides) * bytes, packed_);
    if (bytes == ElementBytes(lane_)) return packed_;
    simd::Cast(plan_.index_type, packed_, lane_, converted_, tile.count * plan_.components);
    return converted_;
  }

  const LocatePlan& plan_;
  const KernelArgs& args_;
  DType lane_;
  Tile listed_;  // the shape that `starts_` is for
  alignas(64) int64_t offsets_[kTileIndices];
  alignas(64) char starts_[kTileBytes];
  alignas(64) char packed_[kTileBytes];
  alignas(64) char converted_[kTileBytes];
};

}  // namespace

int64_t WorkspaceBytes(const LocatePlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const LocatePlan& plan, const KernelArgs& args, Context& context) {
  const int components = std::max(plan.components, 1);
  const Tiling tiling = Tiling(plan.tuples).Grow(kTileIndices / 2 / components);
  const int64_t tile_bytes = tiling.tile_elements() * (components * 8 + 4);
  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    Locator locator(plan, args);
    std::optional<IndexFault> first;
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      if (!first) first = locator.Locate(tile);
    });
    if (first) context.NoteBadIndex(*first);
  });
  return "simd.locate";
}

}  // namespace tensormill::cpu
