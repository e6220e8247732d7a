#include "kernels/plan/cost.h"

#include "kernels/plan/ops.h"

namespace tensormill {
namespace {

Cost KernelCost(const Kernel& kernel) {
  return VisitPlan(kernel, [&](const auto& held) { return plan::CostOf(held, kernel); });
}

}  // namespace

double WorkBytes(const Kernel& kernel) { return KernelCost(kernel).bytes; }
double Effort(const Kernel& kernel) { return KernelCost(kernel).effort(); }
bool IsTooLongForGpu(const Kernel& kernel) { return KernelCost(kernel).too_long_for_gpu; }

void ForEachPart(const Kernel& kernel, PartVisitor visit) {
  if (kernel.kind == KernelKind::kFused) return plan::ForEachFusedPart(kernel, visit);
  visit(kernel.kind, KernelCost(kernel));
}

}  // namespace tensormill
