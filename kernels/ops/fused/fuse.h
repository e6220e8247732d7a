// The planner's pass that joins kernels, so that the values between them take no memory.
#pragma once

#include <span>
#include <vector>

#include "kernels/plan/program.h"

namespace tensormill::plan {

// `program` is a Draft's. A kernel that takes over the work of earlier ones becomes a fused kernel,
// with an entry in `program.fusions`, and those are marked in `dropped`. No work moves past one of
// the `barriers`, which are kernels.
void FuseKernels(Program& program, std::span<const int> barriers, std::vector<bool>& dropped);

}  // namespace tensormill::plan
