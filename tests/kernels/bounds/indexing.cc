#include "tests/kernels/bounds/bounds.h"

namespace tensormill {
namespace {

// The kernel that made the slots of `kernel`, which is one of a program's.
const LocatePlan& LocateBefore(const Kernel& kernel) {
  const Kernel* earlier = &kernel;
  while (earlier->kind != KernelKind::kLocate) --earlier;
  return earlier->plan.locate;
}

}  // namespace

void BoundsCheck::Check(const Kernel& k, const LocatePlan& p) {
  Inside(k.in[0], p.index_type,
         Reach().Along(p.tuples, p.kIndices).Along(p.components, p.component_stride));
  Inside(k.out[0], p.slot_type, Reach().Along(p.tuples.Count(), 1));
  slots_ = Reach{p.first_slot, p.first_slot}.Along(p.tuples, p.kSlot);
  for (int c = 0; c < p.components; ++c) slots_.Along(p.sizes[c], p.weights[c]);
  EXPECT_TRUE(slots_.low >= 0 && slots_.high <= IntegerMax(p.slot_type));
  if (p.tolerant) {
    EXPECT_TRUE(p.invalid_slot > slots_.high && Int128{p.invalid_slot} <= IntegerMax(p.slot_type));
  }
}

void BoundsCheck::Check(const Kernel& k, const ScatterPlan& p) {
  EXPECT_TRUE(slots_.high < p.rows);
  const LocatePlan& locate = LocateBefore(k);
  EXPECT_EQ(p.drops, locate.tolerant);
  EXPECT_TRUE(!p.drops || locate.invalid_slot == p.rows);
  Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
  Inside(k.in[1], p.type,
         Reach().Along(p.count, p.update_stride).Along(p.row_length, p.element_stride));
  Inside(k.out[0], p.type, Reach().Along(p.rows, p.row_length).Along(p.row_length, 1));
}

void BoundsCheck::Check(const Kernel& k, const GatherPlan& p) {
  const LocatePlan& locate = LocateBefore(k);
  EXPECT_EQ(p.invalid_slot, locate.tolerant ? locate.invalid_slot : -1);
  Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
  Inside(k.in[1], p.element_bytes, Reach(slots_).Along(p.outer, 0).Along(p.inner, 0));
  Inside(k.out[0], p.element_bytes, Reach().Along(p.outer.Count() * p.count * p.inner.Count(), 1));
}

}  // namespace tensormill
