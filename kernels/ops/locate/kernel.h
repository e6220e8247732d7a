// Locate as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

// in: indices. out: slots, dense in the loop's order.
// Reads each index once, checks it, and turns each tuple of them into one number for Scatter or
// Gather: first_slot + the kSlot offset + the sum of weights[c] * (index c, wrapped if negative).
// An index outside [-sizes[c], sizes[c] - 1] counts as 0 and is reported as an IndexFault.
// If `tolerant`, nothing wraps or is reported: a tuple with an index outside [0, sizes[c] - 1]
// gives `invalid_slot`, which lies above all others.
struct LocatePlan {
  enum Tensor { kIndices, kSlot };

  Loop<2> tuples;
  int components;  // 0 to kMaxRank; with 0 the input is absent
  int64_t component_stride;
  int64_t sizes[kMaxRank];
  int64_t weights[kMaxRank];
  int64_t first_slot;
  int64_t invalid_slot;
  DType index_type;
  DType slot_type;  // uint32 or int64
  bool tolerant;
};

// What the first input of a Scatter or Gather holds: the slots of a Locate kernel, or if it
// `locates` the indices, with which it does that kernel's work too. A bad index then leaves its
// output arbitrary.
struct SlotSource {
  bool locates;
  LocatePlan locate;
};

}  // namespace tensormill
