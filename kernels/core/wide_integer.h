// The last step of integer means and L2 norms, whose sums take up to 128 bits. Only shifts, sums
// and products are used, since AMD's compiler has no 128-bit division or conversion to float.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

using Int128 = __int128_t;
using UInt128 = __uint128_t;

TM_PORTABLE UInt128 Magnitude(Int128 value) {
  return value < 0 ? 0 - static_cast<UInt128>(value) : static_cast<UInt128>(value);
}

TM_PORTABLE UInt128 SaturatingAdd(UInt128 a, UInt128 b) { return a + b < a ? ~UInt128{0} : a + b; }

TM_PORTABLE double ToDouble(Int128 value) {
  const UInt128 size = Magnitude(value);
  const double result = static_cast<double>(static_cast<uint64_t>(size >> 64)) * 0x1p64 +
                        static_cast<double>(static_cast<uint64_t>(size));
  return value < 0 ? -result : result;
}

// sum / count, truncated, in two's complement. `sum` adds up `count` 64-bit values.
TM_PORTABLE uint64_t TruncatedMeanBits(Int128 sum, int64_t count) {
  const auto divisor = static_cast<uint64_t>(count);
  auto high = static_cast<uint64_t>(Magnitude(sum) >> 64);
  auto low = static_cast<uint64_t>(Magnitude(sum));
  if (high == 0) {
    low /= divisor;
  } else {
    for (int bit = 0; bit < 64; ++bit) {
      high = (high << 1) | (low >> 63);
      low <<= 1;
      if (high >= divisor) {
        high -= divisor;
        low |= 1;
      }
    }
  }
  return sum < 0 ? 0 - low : low;
}

TM_PORTABLE uint64_t FloorSqrt(UInt128 value) {
  uint64_t root = 0;
  for (uint64_t bit = uint64_t{1} << (value >> 64 == 0 ? 31 : 63); bit != 0; bit >>= 1) {
    if (static_cast<UInt128>(root | bit) * (root | bit) <= value) root |= bit;
  }
  return root;
}

}  // namespace tensormill
