// The last step of Scatter's mean of integers, for every back end.
#pragma once

#include <cstdint>

#include "kernels/core/wide_integer.h"

namespace tensormill {

// sum / count, rounded down, in two's complement. `sum` adds up `count` 64-bit values.
TM_PORTABLE uint64_t FlooredMeanBits(Int128 sum, int64_t count) {
  return TruncatedMeanBits(sum < 0 ? sum - (count - 1) : sum, count);
}

}  // namespace tensormill
