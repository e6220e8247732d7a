#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const LocatePlan& p) {
  Inside(k.in[0], p.index_type,
         Reach().Along(p.tuples, p.kIndices).Along(p.components, p.component_stride));
  Inside(k.out[0], p.slot_type, Reach().Along(p.tuples.Count(), 1));
  slots_ = Reach{p.first_slot, p.first_slot}.Along(p.tuples, p.kSlot);
  for (int c = 0; c < p.components; ++c) slots_.Along(p.sizes[c], p.weights[c]);
  EXPECT_TRUE(slots_.low >= 0 && slots_.high <= IntegerMax(p.slot_type));
}

void BoundsCheck::Check(const Kernel& k, const ScatterPlan& p) {
  EXPECT_TRUE(slots_.high < p.rows);
  Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
  Inside(k.in[1], p.type,
         Reach().Along(p.count, p.update_stride).Along(p.row_length, p.element_stride));
  Inside(k.out[0], p.type, Reach().Along(p.rows, p.row_length).Along(p.row_length, 1));
}

void BoundsCheck::Check(const Kernel& k, const GatherPlan& p) {
  Inside(k.in[0], p.slot_type, Reach().Along(p.count, 1));
  Inside(k.in[1], p.element_bytes, Reach(slots_).Along(p.outer, 0).Along(p.inner, 0));
  Inside(k.out[0], p.element_bytes, Reach().Along(p.outer.Count() * p.count * p.inner.Count(), 1));
}

}  // namespace tensormill
