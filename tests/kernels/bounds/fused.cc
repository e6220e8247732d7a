#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const FusedPlan& p) {
  const Formula& formula = p.formula;
  for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
    EXPECT_EQ(formula.leaves[leaf].Count(), p.Count());
    EXPECT_LE(formula.leaves[leaf].rank, Formula::kMaxLeafRank);
    Inside(k.in[p.kFirstLeaf + leaf], formula.types[leaf], Reach().Along(formula.leaves[leaf], 0));
  }
  for (int i = 0; i < formula.instruction_count; ++i) {
    for (const int operand : formula.instructions[i].operands) {
      EXPECT_LT(operand, Formula::kFirstResult + i);
    }
  }

  Kernel producer = k;
  producer.out[0] = {};
  const auto produces = [&](const auto& plan) {
    EXPECT_EQ(plan.Rows() * plan.RowLength(), p.Count());
  };
  if (p.producer == FusedPlan::Producer::kMatmul) {
    produces(p.matmul);
    Check(producer, p.matmul);
  } else if (p.producer == FusedPlan::Producer::kSoftmax) {
    produces(p.softmax);
    Check(producer, p.softmax);
  } else if (p.producer == FusedPlan::Producer::kBilinear) {
    const BilinearPlan& b = p.bilinear;
    produces(b);
    Inside(k.in[0], b.output_type, Reach().Along(b.planes * b.source_height * b.source_width, 1));
    Inside(k.in[1], b.output_type, Reach().Along(int64_t{2} * (b.height + b.width), 1));
  }

  Kernel consumer = k;
  consumer.in[0] = {};
  if (p.consumer == FusedPlan::Consumer::kReduce) Check(consumer, p.reduce);
  if (p.consumer == FusedPlan::Consumer::kIndexReduce) Check(consumer, p.index_reduce);
  if (p.consumer == FusedPlan::Consumer::kTopK) Check(consumer, p.top_k);
  if (p.consumer == FusedPlan::Consumer::kStore) {
    Inside(k.out[0], formula.result_type(), Reach().Along(p.Count(), 1));
  }
}

}  // namespace tensormill
