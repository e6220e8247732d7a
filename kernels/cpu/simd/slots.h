// Kernels that make slots from indices, and sort them out among threads.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/ops/locate/kernel.h"

namespace tensormill::cpu::simd {

struct Tuples {
  const char* indices;  // dense (components, count)
  DType type;           // int32, only if every size fits it, or int64
  int64_t count;
  // A tuple's slot before its indices count is first_slot + starts[i], in the plan's slot type.
  const void* starts;
  int64_t first_slot;
};

// Returns false if an index was out of range, and the plan does not tolerate that.
bool MakeSlots(const LocatePlan& plan, const Tuples& tuples, void* slots);

// The entries that PickSlots may write past those it returns.
inline constexpr int64_t kPickSlack = 16;

// The slots in [first, first + size), but for one, which may be -1.
struct WantedSlots {
  int64_t first;
  int64_t size;
  int64_t except;
};

// Lists the wanted slots, less the first, and their positions. Returns how many.
int64_t PickSlots(const void* slots, DType type, int64_t count, WantedSlots wanted, uint32_t* rows,
                  uint32_t* picks);

}  // namespace tensormill::cpu::simd
