// float16 and bfloat16, stored as uint16_t and computed as float.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

template <typename To, typename From>
TM_PORTABLE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(to));
  return to;
}

TM_PORTABLE float BFloat16ToFloat(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

// Rounds to nearest-even.
TM_PORTABLE uint16_t FloatToBFloat16(float value) {
  const auto bits = BitCast<uint32_t>(value);
  if (value != value) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

TM_PORTABLE float Float16ToFloat(uint16_t bits) {
  const uint32_t sign = (uint32_t{bits} & 0x8000) << 16;
  const uint32_t rest = bits & 0x7FFF;
  if (rest >= 0x7C00) return BitCast<float>(sign | 0x7F800000 | (rest << 13));
  if (rest >= 0x0400) return BitCast<float>(sign | ((rest << 13) + (112U << 23)));
  return BitCast<float>(sign | BitCast<uint32_t>(static_cast<float>(rest) * 0x1p-24F));
}

// Rounds to nearest-even.
TM_PORTABLE uint16_t FloatToFloat16(float value) {
  const uint32_t sign = (BitCast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t rest = BitCast<uint32_t>(value) & 0x7FFFFFFF;
  uint32_t half = 0;
  if (rest >= (143U << 23)) {  // 2^16 and more
    half = rest > 0x7F800000 ? 0x7E00 : 0x7C00;
  } else if (rest >= (113U << 23)) {  // normal
    half = (rest - (112U << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13;
  } else {  // Floats from 0.5 to 1 are spaced as float16's subnormals are, so the sum rounds.
    half = BitCast<uint32_t>(BitCast<float>(rest) + 0.5F) - (126U << 23);
  }
  return static_cast<uint16_t>(sign | half);
}

// A float that rounds to float16 or bfloat16 as `value` itself would: it is cut towards zero and
// its last bit is set if anything was lost, which keeps a second rounding from going wrong.
TM_PORTABLE float RoundToOdd(float value) { return value; }

TM_PORTABLE float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || value != value) return nearest;
  const bool went_outward = value > 0 ? nearest > value : nearest < value;
  return BitCast<float>((BitCast<uint32_t>(nearest) - (went_outward ? 1 : 0)) | 1);
}

TM_PORTABLE float RoundToOdd(uint64_t value) {
  // Folds the bits that a double cannot hold into one that it can.
  if (value >> 53 != 0 && (value & 0xFFF) != 0) value = (value & ~uint64_t{0xFFF}) | 0x1000;
  return RoundToOdd(static_cast<double>(value));
}

TM_PORTABLE float RoundToOdd(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  return value < 0 ? -RoundToOdd(0 - bits) : RoundToOdd(bits);
}

}  // namespace tensormill
