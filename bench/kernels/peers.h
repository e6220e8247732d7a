// Other libraries, called directly, with outputs and threads made ready beforehand.
#pragma once

#include <functional>

#include "bench/kernels/workloads.h"

namespace tensormill::bench {

// Takes the addresses of a workload's inputs, and of its outputs.
using Call = std::function<void(char* const* inputs, char* const* outputs)>;

// Each is empty where the library, or this benchmark's use of it, lacks the op.
Call OneDnnCall(const Workload& workload, int threads);
Call EigenCall(const Workload& workload, int threads);

}  // namespace tensormill::bench
