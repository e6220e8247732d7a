#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const ReducePlan& p) {
  Inside(k.in[0], p.input_type, Reach().Along(p.kept, p.kInput).Along(p.reduced, 0));
  Inside(k.out[0], p.output_type, Reach().Along(p.kept, p.kOutput));
}

void BoundsCheck::Check(const Kernel& k, const IndexReducePlan& p) {
  Inside(k.in[0], p.input_type, Reach().Along(p.kept, p.kInput).Along(p.reduced, 0));
  Inside(k.out[0], p.index_type, Reach().Along(p.kept, p.kOutput));
  Inside(k.out[1], p.input_type, Reach().Along(p.kept, p.kOutput));
}

void BoundsCheck::Check(const Kernel& k, const TopKPlan& p) {
  const Reach output = Reach().Along(p.rows, p.kOutput).Along(p.k, p.output_stride);
  Inside(k.in[0], p.input_type, Reach().Along(p.rows, p.kInput).Along(p.length, p.input_stride));
  Inside(k.out[0], p.index_type, output);
  Inside(k.out[1], p.input_type, output);
}

}  // namespace tensormill
