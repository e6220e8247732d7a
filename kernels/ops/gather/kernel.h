// Gather as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/ops/locate/kernel.h"

namespace tensormill {

// in: indices, data. out: output, dense (outer, count, inner).
// output[o, i, j] = data[outer.Offset(0, o) + slots[i] + inner.Offset(0, j)], or `fill` where
// slots[i] is `invalid_slot`.
struct GatherPlan {
  Loop<1> outer;
  Loop<1> inner;
  int64_t count;         // of slots
  int64_t invalid_slot;  // negative if every slot is valid
  uint64_t fill;         // the element, repeated
  int element_bytes;
  DType slot_type;
  SlotSource source;  // in a finished program, it always locates
};

}  // namespace tensormill
