// The moves that oneDNN's generated code does faster than simd/: into and out of its blocked
// layouts, and permutations within many small blocks. Its larger transpositions and its reductions
// measure slower, and its conversions round differently, so those are not asked of it.
#pragma once

#include <string>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"

namespace tensormill::cpu {

// For a plan that only moves elements. Returns false, having done nothing, if it is not such a
// move.
bool MoveWithOneDnn(const ReorderPlan& plan, const KernelArgs& args, Context& context);

// Such as "2.6.3".
std::string OneDnnVersion();

}  // namespace tensormill::cpu
