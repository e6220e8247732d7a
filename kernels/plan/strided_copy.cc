#include "kernels/plan/strided_copy.h"

#include <cstdlib>

#include "kernels/plan/axes.h"

namespace tensormill {

bool HasDistinctElements(const Dims& shape, const Dims& strides) {
  if (plan::Product(shape) == 0) return true;
  const plan::Axes<1> axes = plan::SortedByStride(plan::Zip(shape, strides), 0);
  int64_t span = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    const int64_t stride = std::abs(axis->strides[0]);
    if (stride < span) return false;
    span += (axis->size - 1) * stride;
  }
  return true;
}

Kernel PlanStridedCopy(const TensorType& type, const Dims& strides) {
  // A kernel walks its destination forwards, so the source is reversed in its place.
  Dims source = DenseStrides(type.shape);
  Dims destination = strides;
  int64_t first = 0;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (strides[axis] >= 0) continue;
    first += (type.shape[axis] - 1) * source[axis];
    source[axis] = -source[axis];
    destination[axis] = -strides[axis];
  }
  const auto axes = plan::Zip(type.shape, source, destination, Dims(type.rank(), 0));

  Kernel kernel{.kind = KernelKind::kReorder};
  kernel.in[0] = {0, first * ElementBytes(type.dtype)};
  kernel.out[0] = {1, 0};
  kernel.plan.reorder = {
      .loop = plan::MergeAxes(plan::SortedByStride(axes, ReorderPlan::kDestination)),
      .source_type = type.dtype,
      .destination_type = type.dtype,
      .compute_type = DType::kFloat32,
      .arithmetic = ReorderPlan::Arithmetic::kCast,
  };
  return kernel;
}

}  // namespace tensormill
