// Programs give dense outputs. This puts one into a view with gaps or reversed axes.
#pragma once

#include "kernels/core/job.h"
#include "kernels/core/tensor.h"

namespace tensormill {

// Whether the axes nest, which proves that no two elements share memory.
bool HasDistinctElements(const Dims& shape, const Dims& strides);

// Copies buffer 0, dense and not empty, into the view whose ViewExtent is buffer 1. `strides` are
// in elements and have passed HasDistinctElements.
Kernel PlanStridedCopy(const TensorType& type, const Dims& strides);

}  // namespace tensormill
