#include "kernels/plan/axes.h"

#include <functional>
#include <numeric>

#include "kernels/core/status_macros.h"

namespace tensormill::plan {

absl::StatusOr<int> CheckAxis(int64_t axis, int rank, const char* field) {
  if (rank == 0) return Invalid(field, " is ", axis, ", but a scalar has no axes");
  if (axis < -rank || axis >= rank) {
    return Invalid(field, " is ", axis, ", outside [", -rank, ", ", rank - 1, "] for rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<AxisSet> CheckAxes(const Dims& axes, int rank, const char* field) {
  AxisSet set;
  for (const int64_t given : axes) {
    const absl::StatusOr<int> axis = CheckAxis(given, rank, "axis");
    if (!axis.ok()) return At(axis.status(), field, " ", ToString(axes));
    if (set[*axis]) {
      return Invalid(field, " ", ToString(axes), ": axis ", *axis,
                     " is repeated, expected each at most once");
    }
    set.set(*axis);
  }
  return set;
}

Dims Part(const Dims& dims, int begin, int end) {
  return {dims.begin() + begin, dims.begin() + end};
}

Dims Joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

int64_t Product(const Dims& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

Dims ReducedShape(const Dims& shape, AxisSet reduced, bool keep_dims) {
  Dims result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!reduced[axis]) {
      result.push_back(shape[axis]);
    } else if (keep_dims) {
      result.push_back(1);
    }
  }
  return result;
}

Dims WidestShape(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  std::transform(shorter.rbegin(), shorter.rend(), shape.rbegin(), shape.rbegin(),
                 [](int64_t other, int64_t size) { return size == 1 ? other : size; });
  return shape;
}

std::optional<Dims> BroadcastStrides(const Dims& shape, const Dims& strides, const Dims& target) {
  if (shape.size() > target.size()) return std::nullopt;
  const size_t added = target.size() - shape.size();
  Dims result(target.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] != target[added + axis]) return std::nullopt;
    result[added + axis] = strides[axis];
  }
  return result;
}

std::optional<Dims> ReshapeStrides(const Loop<1>& loop, const Dims& shape) {
  Dims strides(shape.size(), 0);
  int next = loop.rank;
  int64_t left = 1;  // of the loop's axis that is being split
  int64_t stride = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (left == 1) {
      left = loop.sizes[--next];
      stride = loop.strides[0][next];
    }
    if (left % shape[axis] != 0) return std::nullopt;
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace tensormill::plan
