// What a fused kernel costs. No step plans one of its own: fuse.cc joins them from others.
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

// For each element, as the bytes that could be moved in its time.
double InstructionBytes(const Formula::Instruction& instruction) {
  using Kind = Formula::Instruction::Kind;
  const bool wide = ElementBytes(instruction.compute_type) == 8;
  if (instruction.kind == Kind::kMap && instruction.map == MapKind::kPow) return wide ? 256 : 64;
  if (instruction.kind == Kind::kUnary) return wide ? 16 : 4;
  return wide ? 2 : 1;
}

Cost FormulaCost(const FusedPlan& plan) {
  const Formula& formula = plan.formula;
  double moved = plan.producer == FusedPlan::Producer::kBilinear ? 4 : 0;
  if (plan.consumer == FusedPlan::Consumer::kStore) moved += ElementBytes(formula.result_type());
  for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
    if (formula.leaves[leaf].InnerStride(0) != 0) moved += ElementBytes(formula.types[leaf]);
  }
  double computed = 0;
  for (int i = 0; i < formula.instruction_count; ++i) {
    computed += InstructionBytes(formula.instructions[i]);
  }
  moved = std::max(moved, 1.0);
  return {.bytes = static_cast<double>(plan.Count()) * moved, .weight = 1 + computed / moved};
}

}  // namespace

void ForEachFusedPart(const Kernel& kernel, PartVisitor visit) {
  const FusedPlan& plan = kernel.plan.fused;
  using Producer = FusedPlan::Producer;
  using Consumer = FusedPlan::Consumer;
  if (plan.producer == Producer::kMatmul) visit(KernelKind::kMatmul, CostOf(plan.matmul, kernel));
  if (plan.producer == Producer::kSoftmax)
    visit(KernelKind::kSoftmax, CostOf(plan.softmax, kernel));
  visit(KernelKind::kFused, FormulaCost(plan));

  // A consumer reads from the cache or from registers.
  const auto consume = [&](KernelKind kind, Cost cost) {
    cost.weight -= 0.5;
    visit(kind, cost);
  };
  if (plan.consumer == Consumer::kReduce) consume(KernelKind::kReduce, CostOf(plan.reduce, kernel));
  if (plan.consumer == Consumer::kTopK) consume(KernelKind::kTopK, CostOf(plan.top_k, kernel));
  if (plan.consumer == Consumer::kIndexReduce) {
    consume(KernelKind::kIndexReduce, CostOf(plan.index_reduce, kernel));
  }
}

Cost CostOf(const FusedPlan& /*plan*/, const Kernel& kernel) {
  Cost total;
  double effort = 0;
  ForEachFusedPart(kernel, [&](KernelKind /*kind*/, const Cost& part) {
    total.bytes += part.bytes;
    total.too_long_for_gpu |= part.too_long_for_gpu;
    effort += part.effort();
  });
  total.weight = effort / total.bytes;
  return total;
}

std::optional<Probe> ProbeOf(Tag<FusedPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, UnaryOp{.kind = UnaryKind::kSigmoid}, 1e-6};
}

}  // namespace tensormill::plan
