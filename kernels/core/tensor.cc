#include "kernels/core/tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/wide_integer.h"

namespace tensormill {

int64_t TensorType::count() const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

absl::Status CheckType(const TensorType& type) {
  if (type.rank() > kMaxRank) {
    return Invalid("shape has ", type.shape.size(), " axes, expected at most ", kMaxRank);
  }
  // Zeros are passed over, so that the product of any of the sizes is safe too.
  int64_t bytes = ElementBytes(type.dtype);
  for (const int64_t size : type.shape) {
    if (size < 0) return Invalid("shape is ", ToString(type.shape), ", expected no negative size");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return Invalid("shape ", ToString(type.shape), " overflows, expected at most 2^56 bytes");
    }
  }
  return absl::OkStatus();
}

Dims DenseStrides(const Dims& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool IsDense(const Dims& shape, const Dims& strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return true;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

absl::StatusOr<Extent> ViewExtent(const TensorType& type, const Dims& strides) {
  if (type.count() == 0) return Extent{};
  const int element_bytes = ElementBytes(type.dtype);
  Int128 begin = 0;
  Int128 end = element_bytes;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Int128 reach = Int128{type.shape[axis] - 1} * strides[axis] * element_bytes;
    (reach < 0 ? begin : end) += reach;
  }
  if (end - begin > kMaxTensorBytes) {
    return Invalid("the strides of ", ToString(type), " overflow, expected at most 2^56 bytes");
  }
  return Extent{static_cast<int64_t>(begin), static_cast<int64_t>(end)};
}

long double ExactValue(const Scalar& value) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  return std::visit([](auto number) { return static_cast<long double>(number); }, value);
}

absl::Status StoreScalar(DType dtype, const Scalar& value, void* element) {
  const long double exact = ExactValue(value);
  if (!IsFloat(dtype) &&
      (exact != std::floor(exact) || exact < IntegerMin(dtype) || exact > IntegerMax(dtype))) {
    return Invalid("value is ", ToString(value), ", expected a whole number in [",
                   IntegerMin(dtype), ", ", IntegerMax(dtype), "] for ", DTypeName(dtype));
  }
  std::visit([&](auto number) { StoreAs(dtype, element, 0, number); }, value);
  return absl::OkStatus();
}

std::string ToString(const Dims& dims) {
  constexpr size_t kMaxShown = 16;
  const auto shown = static_cast<ptrdiff_t>(std::min(dims.size(), kMaxShown));
  return absl::StrCat("[", absl::StrJoin(dims.begin(), dims.begin() + shown, ", "),
                      dims.size() > kMaxShown ? ", ...]" : "]");
}

std::string ToString(const TensorType& type) {
  return absl::StrCat(DTypeName(type.dtype), ToString(type.shape));
}

std::string ToString(const Scalar& value) {
  if (const auto* real = std::get_if<double>(&value)) {
    // Fifteen digits show a number as it was typed, but can make a fraction look whole.
    const std::string brief = absl::StrFormat("%.15g", *real);
    double parsed = 0;
    const bool exact = absl::SimpleAtod(brief, &parsed) && parsed == *real;
    return exact ? brief : absl::StrFormat("%.17g", *real);
  }
  return std::visit([](auto number) { return absl::StrCat(number); }, value);
}

}  // namespace tensormill
