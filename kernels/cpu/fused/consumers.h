// The kernels that can read a LazyTensor in place of their input. They are in their ops' files, and
// are as those of ops.h, but that `fused` holds the plan, unless it is null.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"

namespace tensormill::cpu {

#define TM_DECLARE(KernelPlan)                                                            \
  const char* Run(const KernelPlan& plan, const FusedPlan* fused, const KernelArgs& args, \
                  Context& context);                                                      \
  int64_t WorkspaceBytes(const KernelPlan& plan, const FusedPlan* fused, int threads);
TM_DECLARE(ReducePlan)
TM_DECLARE(IndexReducePlan)
TM_DECLARE(TopKPlan)
#undef TM_DECLARE

}  // namespace tensormill::cpu
