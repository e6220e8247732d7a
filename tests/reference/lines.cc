#include "tests/reference/lines.h"

#include <algorithm>
#include <numeric>

namespace tensormill::reference {

Lines::Lines(const Tensor& x, const Dims& axes, bool keep_dims) : elements(x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    if (std::ranges::any_of(axes, [&](int64_t given) { return Axis(given, x.rank()) == axis; })) {
      reduced.push_back(axis);
      length *= size;
      if (keep_dims) result_shape.push_back(1);
    } else {
      kept.push_back(axis);
      count *= size;
      result_shape.push_back(size);
    }
  }
  elements = x.Permute(Join(kept, reduced)).Reshape({count, length});
}

Dims AxesOrAll(const Dims& axes, int rank) {
  if (!axes.empty()) return axes;
  Dims all(rank);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Expected Picked(const Tensor& values) {
  return values.dtype() == DType::kBool ? Expected::ByValue(values) : Expected::Exactly(values);
}

}  // namespace tensormill::reference
