// Turns indices into slots a tile at a time. A tile of indices is first copied to where no client
// can change it, one component after another, and only then checked and combined.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {

// It holds its buffers, so it lives on its thread's stack.
class Locator {
 public:
  static constexpr int64_t kMaxTuples = kTileBytes / sizeof(int64_t) / 2;

  Locator(const LocatePlan& plan, const void* indices, Context& context);

  // Each is a range of the tuples, and they come in order.
  static Tiling Tiles(const LocatePlan& plan, int64_t most_tuples = kMaxTuples);
  static int64_t FirstTuple(const LocatePlan& plan, const Tile& tile);
  // What a tuple costs, as bytes moved.
  static int64_t TupleBytes(const LocatePlan& plan) { return plan.components * 8 + 4; }

  // Writes the tile's slots. From its first bad index on, which it notes, it only returns false.
  bool Locate(const Tile& tile, void* slots);
  // Where the indices of the next tile probably start.
  const char* upcoming() const { return upcoming_; }

 private:
  const char* Read(const Tile& tile);
  IndexFault FindFault(const Tile& tile, const char* indices) const;

  const LocatePlan& plan_;
  const char* const indices_;
  Context& context_;
  DType lane_;
  bool failed_ = false;
  const char* upcoming_ = nullptr;
  Tile listed_;  // the shape that `starts_` is for
  alignas(64) int64_t offsets_[kMaxTuples];
  alignas(64) char starts_[kMaxTuples * sizeof(int64_t)];
  alignas(64) char packed_[kMaxTuples * sizeof(int64_t)];
  alignas(64) char converted_[kMaxTuples * sizeof(int64_t)];
};

inline int64_t SlotsBytes(const LocatePlan& plan) {
  return RoundUp(plan.tuples.Count() * ElementBytes(plan.slot_type), 64);
}

// Writes every slot. Returns false if an index is bad or the job is to stop.
bool LocateAll(const LocatePlan& plan, const void* indices, void* slots, Context& context);

}  // namespace tensormill::cpu
