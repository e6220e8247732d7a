#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const StencilPlan& p) {
  EXPECT_LE(p.across.taps * p.channels, StencilPlan::kMaxSpan);
  Inside(k.in[0], p.input_type,
         Reach().Along(p.planes, 0).Along(p.height, p.row_stride).Along(p.RowLength(), 1));
  for (const StencilPlan::Window& window : {p.down, p.across}) {
    EXPECT_TRUE(window.before >= 0 && window.before < window.taps);
    EXPECT_LE(window.taps, StencilPlan::kMaxTaps);
    const Reach weights = Reach().Along(window.first_weight + window.taps, 1);
    Inside(k.in[1], p.compute_type, weights);
    Inside(k.in[2], 2, weights);
  }
  Inside(k.out[0], p.output_type, Reach().Along(p.Count(), 1));
}

void BoundsCheck::Check(const Kernel& k, const ComponentsPlan& p) {
  EXPECT_LE(int64_t{p.height} * p.width, INT32_MAX);
  Inside(k.in[0], 1, Reach().Along(p.masks * p.height * p.width, 1));
  Inside(k.out[0], 4, Reach().Along(p.masks * p.max_total * 4, 1));
  Inside(k.out[1], 4, Reach().Along(p.masks * p.max_total, 1));
  Inside(k.out[2], 8, Reach().Along(p.masks, 1));
}

void BoundsCheck::Check(const Kernel& k, const DecodePlan& p) {
  Inside(k.in[0], 1, Reach().Along(p.file_bytes, 1));
  Inside(k.out[0], 1, Reach().Along(int64_t{p.header.height} * p.header.width * p.channels, 1));
}

}  // namespace tensormill
