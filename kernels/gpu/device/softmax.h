// Softmax as the first part of a fused kernel.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/gpu/device/launcher.h"

namespace tensormill::gpu {

// Queues the work that writes those rows of the result densely to `out`, with the bits that they
// have in the whole. Needs plan.AlongRows().
void LaunchRows(const SoftmaxPlan& plan, const KernelArgs& args, int64_t first_row, int64_t rows,
                void* out, Launcher& launcher);

}  // namespace tensormill::gpu
