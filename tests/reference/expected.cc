#include "tests/reference/expected.h"

#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tensormill::reference {
namespace {

bool SameBytes(const Tensor& a, const Tensor& b) {
  return a.dense() && b.dense() &&
         (a.count() == 0 ||
          std::memcmp(a.memory().data(), b.memory().data(), a.memory().size()) == 0);
}

bool InOrder(DType type, uint64_t first_bits, uint64_t second_bits) {
  if (type == DType::kBool) return first_bits <= second_bits;
  const Real first = Decode(type, first_bits);
  const Real second = Decode(type, second_bits);
  return first < second || (first == second && (std::signbit(first) || !std::signbit(second)));
}

std::string Show(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::kBool) return absl::StrCat(tensor.Bits(i));
  if (!IsFloat(tensor.dtype())) return absl::StrFormat("%.0f", tensor.Get(i));
  return absl::StrFormat("%.*g (%#x)", tensor.dtype() == DType::kFloat64 ? 17 : 9, tensor.Get(i),
                         tensor.Bits(i));
}

}  // namespace

Expected::Expected(Tensor value, Tensor low, Tensor high)
    : value_(std::move(value)), low_(std::move(low)), high_(std::move(high)) {}

Expected Expected::Exactly(const Tensor& value) { return {value, value, value}; }

Expected Expected::StartingFrom(const Tensor& value) {
  return {value.Clone(), value.Clone(), value.Clone()};
}

Expected Expected::ByValue(const Tensor& value) {
  if (IsInteger(value.dtype())) return Exactly(value);
  Expected expected = StartingFrom(value);
  for (int64_t i = 0, n = value.count(); i < n; ++i) {
    if (IsFloat(value.dtype())) {
      if (value.Get(i) == 0) expected.Allow(i, value.Get(i), 0);
    } else if (value.Get(i) != 0) {
      expected.low_.SetBits(i, 1);
      expected.high_.SetBits(i, 255);
    }
  }
  return expected;
}

void Expected::Allow(int64_t i, Real value, Real error) {
  if (!std::isfinite(value)) error = 0;
  value_.Set(i, value);
  low_.Set(i, value - error);
  high_.Set(i, value + error);
  if (low_.Get(i) == 0) low_.Set(i, -0.0);
  if (high_.Get(i) == 0) high_.Set(i, 0.0);
}

bool Expected::IsExact() const { return SameBytes(low_.Dense(), high_.Dense()); }

bool Expected::IsDetermined() const {
  for (int64_t i = 0, n = value_.count(); i < n; ++i) {
    if (low_.Get(i) < high_.Get(i)) return false;
  }
  return true;
}

bool Expected::Admits(int64_t i, uint64_t bits) const {
  const DType type = value_.dtype();
  if (bits == value_.Bits(i)) return true;
  if (std::isnan(value_.Get(i))) return std::isnan(Decode(type, bits));
  return InOrder(type, low_.Bits(i), bits) && InOrder(type, bits, high_.Bits(i));
}

absl::Status Expected::Compare(const Tensor& actual) const {
  if (actual.type() != value_.type()) {
    return absl::InternalError(
        absl::StrCat("type is ", ToString(actual.type()), ", expected ", ToString(value_.type())));
  }
  if (SameBytes(actual, value_)) return absl::OkStatus();
  int64_t first = 0;
  int64_t wrong = 0;
  for (int64_t i = actual.count(); i-- > 0;) {
    if (Admits(i, actual.Bits(i))) continue;
    first = i;
    ++wrong;
  }
  if (wrong == 0) return absl::OkStatus();
  std::string wanted = Show(value_, first);
  if (low_.Bits(first) != high_.Bits(first)) {
    absl::StrAppend(&wanted, ", or from ", Show(low_, first), " to ", Show(high_, first));
  }
  return absl::InternalError(
      absl::StrFormat("element %s of %s is %s, expected %s; %d of %d are wrong",
                      ToString(Coordinates(actual.shape(), first)), ToString(actual.type()),
                      Show(actual, first), wanted, wrong, actual.count()));
}

}  // namespace tensormill::reference
