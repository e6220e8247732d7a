// What oneDNN's generated code does faster than simd/: matrix products, moves into and out of its
// blocked layouts, and permutations within many small blocks. Its larger transpositions and its
// reductions measure slower, and its conversions round differently, so those are not asked of it.
#pragma once

#include <string>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/simd/products.h"

namespace tensormill::cpu {

// For a plan that only moves elements. Returns false, having done nothing, if it is not such a
// move.
bool MoveWithOneDnn(const ReorderPlan& plan, const KernelArgs& args, Context& context);

// For float32, on this thread. In each factor one stride is 1, and the other is at least the size
// along the first. Returns false if oneDNN cannot get memory.
bool MultiplyWithOneDnn(const simd::Product& product);

// Such as "2.6.3".
std::string OneDnnVersion();

}  // namespace tensormill::cpu
