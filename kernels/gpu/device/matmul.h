// Matmul as the first part of a fused kernel.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/gpu/device/launcher.h"

namespace tensormill::gpu {

// Queues the work that writes those rows of the result densely to `out`. The order of the sums may
// depend on the range, and so may the last bits.
void LaunchRows(const MatmulPlan& plan, const KernelArgs& args, int64_t first_row, int64_t rows,
                void* out, Launcher& launcher);

}  // namespace tensormill::gpu
