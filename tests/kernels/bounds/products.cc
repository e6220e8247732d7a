#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const MatmulPlan& p) {
  for (const int input : {p.kA, p.kB}) {
    const MatmulPlan::Factor& factor = input == p.kA ? p.a : p.b;
    Inside(k.in[input], factor.type,
           Reach()
               .Along(p.batches, input)
               .Along(factor.lines, factor.line_stride)
               .Along(p.depth, factor.depth_stride));
    EXPECT_LE(ElementBytes(factor.type), ElementBytes(p.compute_type));
  }
  Inside(k.out[0], p.output_type, Reach().Along(p.Rows() * p.RowLength(), 1));
}

void BoundsCheck::Check(const Kernel& k, const SoftmaxPlan& p) {
  Inside(k.in[0], p.input_type, Reach().Along(p.lines, p.kInput).Along(p.length, p.input_stride));
  Inside(k.out[0], p.output_type,
         Reach().Along(p.lines, p.kOutput).Along(p.length, p.output_stride));
  EXPECT_EQ(p.Rows() * p.RowLength(), p.lines.Count() * p.length);
}

}  // namespace tensormill
