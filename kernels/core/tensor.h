// Shapes, strides and single numbers, as the host sees them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

// Sizes, strides or axes.
using Dims = absl::InlinedVector<int64_t, kMaxRank>;

using Scalar = std::variant<double, int64_t, uint64_t>;

// No tensor may span more, which leaves room to add offsets without overflow.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

struct TensorType {
  DType dtype = DType::kFloat32;
  Dims shape;

  int rank() const { return static_cast<int>(shape.size()); }
  // These two need a type that has passed CheckType.
  int64_t count() const;
  int64_t bytes() const { return count() * ElementBytes(dtype); }

  bool operator==(const TensorType&) const = default;
};

// A size of -1 in `expected` fits any.
inline bool Fits(const TensorType& type, const TensorType& expected) {
  const auto fits = [](int64_t size, int64_t wanted) { return wanted == -1 || size == wanted; };
  return type.dtype == expected.dtype && std::ranges::equal(type.shape, expected.shape, fits);
}

// The bytes that a view touches, from its element zero: [begin, end), with begin <= 0.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t bytes() const { return end - begin; }
};

// Refuses too many axes, negative sizes, and sizes whose product overflows.
absl::Status CheckType(const TensorType& type);

// Row-major strides, in elements.
Dims DenseStrides(const Dims& shape);
// Whether `strides` walk the shape in row-major order with no gaps.
bool IsDense(const Dims& shape, const Dims& strides);
// Refuses strides, in elements, that reach further than kMaxTensorBytes.
absl::StatusOr<Extent> ViewExtent(const TensorType& type, const Dims& strides);

// Writes `value` as one element. Refuses what an integer type cannot hold exactly.
absl::Status StoreScalar(DType dtype, const Scalar& value, void* element);
// Exact for every Scalar: long double has 64 significant bits or more on x86-64 and AArch64.
long double ExactValue(const Scalar& value);

std::string ToString(const Dims& dims);        // "[2, 3]"
std::string ToString(const TensorType& type);  // "float32[2, 3]"
std::string ToString(const Scalar& value);

}  // namespace tensormill
