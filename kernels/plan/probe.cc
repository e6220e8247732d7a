#include "kernels/plan/probe.h"

#include "kernels/plan/ops.h"

namespace tensormill {

std::optional<Probe> MakeProbe(KernelKind kind, int64_t bytes) {
  return VisitPlan(Kernel{.kind = kind}, [bytes]<typename KernelPlan>(const KernelPlan&) {
    return plan::ProbeOf(plan::Tag<KernelPlan>(), bytes);
  });
}

}  // namespace tensormill
