// A Formula as a GPU's threads run it. Registers cannot be picked by a number, so a step works on
// the latest value, and the few values that are needed again later are kept in slots.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/arithmetic.h"
#include "kernels/ops/fused/kernel.h"

namespace tensormill::gpu {

// Whether 32-bit words are enough for all of it.
bool IsNarrow(const Formula& formula);

struct Steps {
  // An operand is a leaf or the producer's slab, by its number in the formula, or one of these.
  static constexpr int kLatest = Formula::kFirstResult;
  static constexpr int kFirstSlot = kLatest + 1;
  static constexpr uint8_t kNoSlot = 255;

  struct Step : Formula::Instruction {
    Domain domain;
    DType types[2];  // of the first operands; float32, which needs no decoding, for none
    DType result_type;
    bool gives_flag : 1;  // a comparison whose 0 or 1 is an integer or a bool
    // The commonest step, with the least to decide: a Map of the latest value and one number, all
    // in float32, that is no division or power, and whose result is a float32 or a flag in no slot.
    bool by_number : 1;
    uint8_t slot;  // for the result
  };

  // The producer's value is the first latest one if it is `computed`, and is otherwise in a slab.
  Steps(const Formula& formula, bool computed);

  int count;
  uint8_t produced_slot;
  Step list[Formula::kMaxInstructions];
};

}  // namespace tensormill::gpu
