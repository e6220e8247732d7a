#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const ReorderPlan& p) {
  Inside(k.in[0], p.source_type, Reach().Along(p.loop, p.kSource));
  Inside(k.in[1], p.compute_type, Reach().Along(p.loop, p.kChannel));
  Inside(k.in[2], p.compute_type, Reach().Along(p.loop, p.kChannel));
  Inside(k.in[3], p.destination_type, Reach().Along(p.loop, p.kDestination));
  Inside(k.out[0], p.destination_type, Reach().Along(p.loop, p.kDestination));
}

void BoundsCheck::Check(const Kernel& k, const MapPlan& p) {
  Inside(k.in[0], p.a_type, Reach().Along(p.loop, p.kA));
  Inside(k.in[1], p.b_type, Reach().Along(p.loop, p.kB));
  Inside(k.out[0], p.output_type, Reach().Along(p.loop.Count(), 1));
}

void BoundsCheck::Check(const Kernel& k, const ConcatPlan& p) {
  for (int part = 0; part < p.parts; ++part) {
    Inside(k.in[part], 1, Reach().Along(p.rows * p.part_bytes[part], 1));
  }
  Inside(k.out[0], 1, Reach().Along(p.rows * p.RowBytes(), 1));
}

void BoundsCheck::Check(const Kernel& k, const ResizePlan& p) {
  Reach source = Reach().Along(p.planes, 0);
  for (const ResizePlan::Side& side : {p.rows, p.columns}) {
    EXPECT_TRUE(side.start >= 0 && side.step >= 0);
    source.Along(side.Source(side.size - 1) + 1, side.stride);
  }
  Inside(k.in[0], p.element_bytes, source);
  Inside(k.out[0], p.element_bytes,
         Reach().Along(p.planes.Count() * p.rows.size * p.columns.size, 1));
}

}  // namespace tensormill
