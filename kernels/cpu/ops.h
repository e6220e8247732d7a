// The kernels, one to a file. Each Run returns the name of the code that it chose, and each
// WorkspaceBytes is what Run will use of Context::workspace() with that many threads.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"

namespace tensormill::cpu {

#define TM_DECLARE(Name, name)                                                       \
  const char* Run(const Name##Plan& plan, const KernelArgs& args, Context& context); \
  int64_t WorkspaceBytes(const Name##Plan& plan, int threads);
TM_FOR_EACH_KERNEL(TM_DECLARE)
#undef TM_DECLARE

}  // namespace tensormill::cpu
