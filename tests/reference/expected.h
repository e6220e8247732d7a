// The results that the contract allows, element by element.
//
// Where the contract leaves room, it is as an error before one final rounding. Rounding keeps
// order, so the allowed results are a range of the output type: a float16 sum gets float32's
// tolerance, not float16's. No norm is taken, so one wrong element cannot hide among right ones.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tests/reference/tensor.h"

namespace tensormill::reference {

class Expected {
 public:
  // The same bits, except that every NaN equals every other.
  static Expected Exactly(const Tensor& value);
  // Also lets a zero have either sign, and a true bool be any byte but 0.
  static Expected ByValue(const Tensor& value);
  // Exactly `value`, until Allow says otherwise.
  static Expected StartingFrom(const Tensor& value);

  // Element i should be `value`, and may be whatever `value` ± `error` rounds to.
  void Allow(int64_t i, Real value, Real error);

  // The correctly rounded result.
  const Tensor& value() const { return value_; }
  // Whether only one number is allowed for each element.
  bool IsDetermined() const;
  // Whether only one bit pattern is, NaNs aside.
  bool IsExact() const;

  // Names the first wrong element, and counts the others.
  absl::Status Compare(const Tensor& actual) const;

 private:
  Expected(Tensor value, Tensor low, Tensor high);
  bool Admits(int64_t i, uint64_t bits) const;

  Tensor value_;
  Tensor low_;  // -0 counts as less than +0, and bools compare as bytes
  Tensor high_;
};

}  // namespace tensormill::reference
