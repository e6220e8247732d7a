// The kernels, one to a file. Each Run returns the name of the code that it chose, and each
// WorkspaceBytes is what Run will use of Context::workspace() with that many threads.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"

namespace tensormill::cpu {

const char* Run(const ReorderPlan& plan, const KernelArgs& args, Context& context);
const char* Run(const ReducePlan& plan, const KernelArgs& args, Context& context);
const char* Run(const IndexReducePlan& plan, const KernelArgs& args, Context& context);
const char* Run(const TopKPlan& plan, const KernelArgs& args, Context& context);
const char* Run(const MapPlan& plan, const KernelArgs& args, Context& context);
const char* Run(const ScatterPlan& plan, const KernelArgs& args, Context& context);
const char* Run(const GatherPlan& plan, const KernelArgs& args, Context& context);
const char* Run(const ImagePlan& plan, const KernelArgs& args, Context& context);
const char* Run(const NmsPlan& plan, const KernelArgs& args, Context& context);
// Sets the position and value of `fault` if an index is bad.
const char* Run(const LocatePlan& plan, const KernelArgs& args, Context& context,
                std::optional<IndexFault>& fault);

int64_t WorkspaceBytes(const ReducePlan& plan, int threads);
int64_t WorkspaceBytes(const IndexReducePlan& plan, int threads);
int64_t WorkspaceBytes(const TopKPlan& plan, int threads);
int64_t WorkspaceBytes(const ScatterPlan& plan, int threads);
int64_t WorkspaceBytes(const NmsPlan& plan, int threads);

}  // namespace tensormill::cpu
