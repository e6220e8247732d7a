// Which elements of the data a tensor of indices names: Gather reads them and Scatter writes them.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/reference/tensor.h"

namespace tensormill::reference {

// What becomes of an index that is negative or past the end.
enum class Outside : uint8_t { kWrapsOrFails, kHasNoPlace };

struct Places {
  static constexpr int64_t kNone = -1;

  Dims shape;                      // of Gather's result, or of Scatter's updates
  std::vector<int64_t> positions;  // for each element of that, a row-major position in the data
};

// Each fails at the first bad index in row-major order.
absl::StatusOr<Places> PlacesAlongAxis(const Dims& data, const Tensor& indices, int64_t axis,
                                       Outside outside);
absl::StatusOr<Places> PlacesOfTuples(const Dims& data, const Tensor& indices, int64_t batch_dims,
                                      Outside outside);
absl::StatusOr<Places> PlacesOfElements(const Dims& data, const Tensor& indices, int64_t axis,
                                        Outside outside);

}  // namespace tensormill::reference
