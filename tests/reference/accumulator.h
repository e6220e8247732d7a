// Float sums and products, with a bound on what a back end's roundings can do to them in any order.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tests/reference/number.h"

namespace tensormill::reference {

// The narrowest float that the contract lets a back end accumulate in.
struct Accumulator {
  Accumulator(DType input, DType output) {
    if (input != DType::kFloat64 && output != DType::kFloat64) return;
    roundoff = 0x1p-53L;
    tiniest = 0x1p-1074L;
  }

  // The relative error of `count` roundings in a row.
  Real Serial(int64_t count) const { return count * roundoff * (1 + count * roundoff); }
  // The same in a sum that is blocked, which the contract holds to 1e-5 at any length.
  Real Blocked(int64_t count) const { return std::min(Serial(count), 1e-5L); }

  Real roundoff = 0x1p-24L;
  Real tiniest = 0x1p-149L;
};

struct Sum {
  void Add(Real term) {
    total += term;
    magnitude += std::abs(term);
    whole = whole && term == std::rint(term);
  }

  // Whole numbers add up exactly, in any order, while every partial sum fits. That is what lets a
  // test notice one lost term among a million.
  Real Error(const Accumulator& accumulator, Real relative_error) const {
    return whole && magnitude * accumulator.roundoff <= 1 ? 0 : magnitude * relative_error;
  }

  Real total = 0;
  Real magnitude = 0;
  bool whole = true;
};

}  // namespace tensormill::reference
