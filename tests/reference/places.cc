#include "tests/reference/places.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/core/status_macros.h"

namespace tensormill::reference {
namespace {

// Checks the indices and counts negative ones from the end. The i-th is for the data's axis
// `first_axis + i % axis_count`.
absl::StatusOr<Dims> Resolve(const Dims& data, const Tensor& indices, int64_t first_axis,
                             int64_t axis_count, Outside outside) {
  Dims resolved;
  for (int64_t i = 0, n = indices.count(); i < n; ++i) {
    const int64_t axis = first_axis + i % axis_count;
    const Real index = indices.Get(i);
    if (outside == Outside::kHasNoPlace && (index < 0 || index >= data[axis])) {
      resolved.push_back(Places::kNone);
      continue;
    }
    if (index < -data[axis] || index >= data[axis]) {
      return absl::InvalidArgumentError(
          absl::StrFormat("indices%s is %.0f, outside [%d, %d] on axis %d",
                          indices.rank() == 0 ? "" : ToString(Coordinates(indices.shape(), i)),
                          index, -data[axis], data[axis] - 1, axis));
    }
    resolved.push_back(static_cast<int64_t>(index < 0 ? index + data[axis] : index));
  }
  return resolved;
}

}  // namespace

absl::StatusOr<Places> PlacesAlongAxis(const Dims& data, const Tensor& indices, int64_t axis,
                                       Outside outside) {
  axis = Axis(axis, std::ssize(data));
  TM_ASSIGN_OR_RETURN(const Dims resolved, Resolve(data, indices, axis, 1, outside));
  const Dims before = Part(data, 0, axis);
  const Dims after = Part(data, axis + 1, std::ssize(data));
  const int64_t inner = Product(after);
  Places places = {.shape = Join(Join(before, indices.shape()), after)};
  for (int64_t outer = 0; outer < Product(before); ++outer) {
    for (const int64_t index : resolved) {
      for (int64_t j = 0; j < inner; ++j) {
        places.positions.push_back(
            index == Places::kNone ? index : (outer * data[axis] + index) * inner + j);
      }
    }
  }
  return places;
}

absl::StatusOr<Places> PlacesOfTuples(const Dims& data, const Tensor& indices, int64_t batch_dims,
                                      Outside outside) {
  const int64_t length = indices.shape().back();
  TM_ASSIGN_OR_RETURN(const Dims resolved, Resolve(data, indices, batch_dims, length, outside));
  const Dims tuples = Part(indices.shape(), 0, indices.rank() - 1);
  const Dims indexed = Part(data, 0, batch_dims + length);
  const Dims rest = Part(data, batch_dims + length, std::ssize(data));
  const int64_t inner = Product(rest);
  Places places = {.shape = Join(tuples, rest)};
  for (int64_t i = 0, n = Product(tuples); i < n; ++i) {
    const Dims batch = Part(Coordinates(tuples, i), 0, batch_dims);
    const Dims tuple = Part(resolved, i * length, (i + 1) * length);
    if (std::ranges::count(tuple, Places::kNone) > 0) {
      places.positions.insert(places.positions.end(), inner, Places::kNone);
      continue;
    }
    const int64_t row = Position(indexed, Join(batch, tuple));
    for (int64_t j = 0; j < inner; ++j) places.positions.push_back(row * inner + j);
  }
  return places;
}

absl::StatusOr<Places> PlacesOfElements(const Dims& data, const Tensor& indices, int64_t axis,
                                        Outside outside) {
  axis = Axis(axis, std::ssize(data));
  TM_ASSIGN_OR_RETURN(const Dims resolved, Resolve(data, indices, axis, 1, outside));
  Places places = {.shape = indices.shape()};
  for (int64_t i = 0; i < std::ssize(resolved); ++i) {
    Dims coordinates = Coordinates(indices.shape(), i);
    coordinates[axis] = resolved[i];
    places.positions.push_back(resolved[i] == Places::kNone ? Places::kNone
                                                            : Position(data, coordinates));
  }
  return places;
}

}  // namespace tensormill::reference
