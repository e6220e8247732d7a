// Checks that kernels' plans stay inside their buffers. This folder has a Check for each kernel.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "kernels/core/wide_integer.h"
#include "kernels/plan/program.h"

namespace tensormill {

// The elements that a kernel can touch, counted from an operand.
struct Reach {
  Reach& Along(int64_t size, int64_t stride) {
    (stride < 0 ? low : high) += Int128{std::max<int64_t>(size - 1, 0)} * stride;
    return *this;
  }
  template <int kTensors>
  Reach& Along(const Loop<kTensors>& loop, int tensor) {
    EXPECT_TRUE(loop.rank >= 1 && loop.rank <= kMaxRank);
    for (int axis = 0; axis < loop.rank; ++axis) {
      EXPECT_GE(loop.sizes[axis], loop.rank == 1 ? 1 : 2);
      Along(loop.sizes[axis], loop.strides[tensor][axis]);
    }
    return *this;
  }

  Int128 low = 0;
  Int128 high = 0;
};

class BoundsCheck {
 public:
  explicit BoundsCheck(const Program& program) : program_(program) {}

  void Check(const Kernel& k) {
    VisitPlan(k, [&](const auto& plan) { Check(k, plan); });
  }

 private:
  void Inside(const Operand& operand, int element_bytes, const Reach& reach) const {
    if (operand.buffer < 0) return;
    EXPECT_EQ(operand.offset_bytes % element_bytes, 0);
    EXPECT_TRUE(operand.offset_bytes + reach.low * element_bytes >= 0);
    EXPECT_TRUE(operand.offset_bytes + (reach.high + 1) * element_bytes <=
                program_.buffers.at(operand.buffer).bytes);
  }
  void Inside(const Operand& operand, DType type, const Reach& reach) const {
    Inside(operand, ElementBytes(type), reach);
  }

  void CheckIndices(const Kernel& k, const LocatePlan& p);
  // Gives the plan by which the kernel's slots are made.
  const LocatePlan& CheckSlots(const Kernel& k, DType slot_type, int64_t count);

#define TM_DECLARE(Name, name) void Check(const Kernel& k, const Name##Plan& p);
  TM_FOR_EACH_KERNEL(TM_DECLARE)
#undef TM_DECLARE

  const Program& program_;
  Reach slots_;  // that the latest Locate can give
};

}  // namespace tensormill
