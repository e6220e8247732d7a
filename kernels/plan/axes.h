// Axis arithmetic that the ops share: checking axes, broadcasting, and merging into loops.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/core/loop.h"
#include "kernels/core/tensor.h"

namespace tensormill::plan {

using AxisSet = std::bitset<kMaxRank>;

// `axis` counted from the front. `field` names it in the error.
absl::StatusOr<int> CheckAxis(int64_t axis, int rank, const char* field);
// Also refuses a repeated axis.
absl::StatusOr<AxisSet> CheckAxes(const Dims& axes, int rank, const char* field);

// dims[begin, end).
Dims Part(const Dims& dims, int begin, int end);
Dims Joined(Dims front, const Dims& back);
int64_t Product(const Dims& sizes);

// What is left of `shape` once `reduced` are gone, or with `keep_dims` have size 1.
Dims ReducedShape(const Dims& shape, AxisSet reduced, bool keep_dims);

// The shape that both broadcast to, if they do.
Dims WidestShape(const Dims& a, const Dims& b);
// Strides that read a view as if it had shape `target`, if it broadcasts to that.
std::optional<Dims> BroadcastStrides(const Dims& shape, const Dims& strides, const Dims& target);

// Strides that walk `loop` in order as if it had `shape`, if there are any. The counts are equal.
std::optional<Dims> ReshapeStrides(const Loop<1>& loop, const Dims& shape);

template <int kTensors>
struct Axis {
  int64_t size;
  std::array<int64_t, kTensors> strides;
};

template <int kTensors>
using Axes = absl::InlinedVector<Axis<kTensors>, kMaxRank>;

// The axes of `shape`, each with one stride from every list.
template <typename... Strides>
Axes<sizeof...(Strides)> Zip(const Dims& shape, const Strides&... strides) {
  Axes<sizeof...(Strides)> axes;
  for (size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], {strides[i]...}});
  return axes;
}

// Puts the axes in the order of `tensor`'s memory. Equal strides keep their order.
template <int kTensors>
Axes<kTensors> SortedByStride(Axes<kTensors> axes, int tensor) {
  const auto outer = [tensor](const Axis<kTensors>& a, const Axis<kTensors>& b) {
    return std::abs(a.strides[tensor]) > std::abs(b.strides[tensor]);
  };
  // An insertion sort, as std::stable_sort allocates.
  for (auto next = axes.begin(); next != axes.end(); ++next) {
    std::rotate(std::upper_bound(axes.begin(), next, *next, outer), next, next + 1);
  }
  return axes;
}

// The shortest loop that visits the same elements in the same order. No size may be 0.
template <int kTensors>
Loop<kTensors> MergeAxes(const Axes<kTensors>& axes) {
  Loop<kTensors> loop{};
  for (const Axis<kTensors>& axis : axes) {
    if (axis.size == 1) continue;
    bool continues = loop.rank > 0;
    for (int t = 0; continues && t < kTensors; ++t) {
      continues = loop.InnerStride(t) == axis.strides[t] * axis.size;
    }
    if (!continues) loop.sizes[loop.rank++] = 1;
    loop.sizes[loop.rank - 1] *= axis.size;
    for (int t = 0; t < kTensors; ++t) loop.strides[t][loop.rank - 1] = axis.strides[t];
  }
  if (loop.rank == 0) loop.sizes[loop.rank++] = 1;
  return loop;
}

// The axes that are in `chosen`, in order.
template <int kTensors>
Axes<kTensors> Select(const Axes<kTensors>& axes, AxisSet chosen) {
  Axes<kTensors> selected;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (chosen[i]) selected.push_back(axes[i]);
  }
  return selected;
}

}  // namespace tensormill::plan
