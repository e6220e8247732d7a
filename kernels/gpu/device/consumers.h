// The kernels that can read a formula straight into their registers. Each is in its op's file.
#pragma once

#include "kernels/core/job.h"
#include "kernels/gpu/device/launcher.h"
#include "kernels/gpu/device/lazy_tensor.h"
#include "kernels/gpu/device/packed_formula.h"

namespace tensormill::gpu {

// As Launch, with no `args.in`. In place of each value that is wanted, these give its position in
// the input as an int64, or -1 for none. They return false, having done nothing, for the rarer
// forms.
bool Consume(const ReducePlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher);
template <DType kType>  // float32 or float16
bool Consume(const ReducePlan& plan, const PackedFormula<kType>& formula, const KernelArgs& args,
             Launcher& launcher);
bool Consume(const IndexReducePlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher);
bool Consume(const TopKPlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher);

}  // namespace tensormill::gpu
