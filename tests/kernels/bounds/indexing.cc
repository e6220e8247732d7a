#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

const LocatePlan& BoundsCheck::CheckSlots(const Kernel& k, DType slot_type, int64_t count) {
  const Kernel* locator = &k;
  while (LocatePlanOf(*locator) == nullptr) --locator;
  const LocatePlan& plan = *LocatePlanOf(*locator);
  EXPECT_EQ(plan.tuples.Count(), count);
  EXPECT_EQ(plan.slot_type, slot_type);
  if (locator == &k) {
    CheckIndices(k, plan);
  } else {
    EXPECT_EQ(locator->kind, KernelKind::kLocate);
    Inside(k.in[0], slot_type, Reach().Along(count, 1));
  }
  return plan;
}

void BoundsCheck::Check(const Kernel& k, const LocatePlan& p) {
  CheckIndices(k, p);
  Inside(k.out[0], p.slot_type, Reach().Along(p.tuples.Count(), 1));
}

void BoundsCheck::CheckIndices(const Kernel& k, const LocatePlan& p) {
  Inside(k.in[0], p.index_type,
         Reach().Along(p.tuples, p.kIndices).Along(p.components, p.component_stride));
  slots_ = Reach{p.first_slot, p.first_slot}.Along(p.tuples, p.kSlot);
  for (int c = 0; c < p.components; ++c) slots_.Along(p.sizes[c], p.weights[c]);
  EXPECT_TRUE(slots_.low >= 0 && slots_.high <= IntegerMax(p.slot_type));
  if (p.tolerant) {
    EXPECT_TRUE(p.invalid_slot > slots_.high && Int128{p.invalid_slot} <= IntegerMax(p.slot_type));
  }
}

void BoundsCheck::Check(const Kernel& k, const ScatterPlan& p) {
  const LocatePlan& locate = CheckSlots(k, p.slot_type, p.count);
  EXPECT_TRUE(slots_.high < p.rows);
  EXPECT_EQ(p.drops, locate.tolerant);
  EXPECT_TRUE(!p.drops || locate.invalid_slot == p.rows);
  Inside(k.in[1], p.type,
         Reach().Along(p.count, p.update_stride).Along(p.row_length, p.element_stride));
  for (const Operand& data : {k.in[2], k.out[0]}) {
    Inside(data, p.type, Reach().Along(p.rows, p.row_length).Along(p.row_length, 1));
  }
}

void BoundsCheck::Check(const Kernel& k, const GatherPlan& p) {
  const LocatePlan& locate = CheckSlots(k, p.slot_type, p.count);
  EXPECT_TRUE(p.source.locates);
  EXPECT_EQ(p.invalid_slot, locate.tolerant ? locate.invalid_slot : -1);
  Inside(k.in[1], p.element_bytes, Reach(slots_).Along(p.outer, 0).Along(p.inner, 0));
  Inside(k.out[0], p.element_bytes, Reach().Along(p.outer.Count() * p.count * p.inner.Count(), 1));
}

}  // namespace tensormill
