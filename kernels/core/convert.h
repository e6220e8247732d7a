// The cast rules of docs/ops.md, one element at a time, for every back end. Vector code must agree
// with these functions bit for bit, NaN payloads aside.
//
// Every type widens exactly to one of float, double, int64_t and uint64_t, and each of those
// narrows to any type with a single rounding.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/dtype.h"
#include "kernels/core/half.h"

namespace tensormill {

struct CastMode {
  bool round_nearest = false;  // float to integer: nearest-even instead of truncation
  bool saturate = false;       // integer to integer: clamp instead of wrapping
};

// Element `i` of `data` as a Wide. Floats must not be loaded as integers.
template <typename Wide>
TM_PORTABLE Wide LoadAs(DType type, const void* data, int64_t i) {
  switch (type) {
    case DType::kBool:
      return static_cast<Wide>(static_cast<const uint8_t*>(data)[i] != 0 ? 1 : 0);
    case DType::kInt8:
      return static_cast<Wide>(static_cast<const int8_t*>(data)[i]);
    case DType::kInt16:
      return static_cast<Wide>(static_cast<const int16_t*>(data)[i]);
    case DType::kInt32:
      return static_cast<Wide>(static_cast<const int32_t*>(data)[i]);
    case DType::kInt64:
      return static_cast<Wide>(static_cast<const int64_t*>(data)[i]);
    case DType::kUInt8:
      return static_cast<Wide>(static_cast<const uint8_t*>(data)[i]);
    case DType::kUInt16:
      return static_cast<Wide>(static_cast<const uint16_t*>(data)[i]);
    case DType::kUInt32:
      return static_cast<Wide>(static_cast<const uint32_t*>(data)[i]);
    case DType::kUInt64:
      return static_cast<Wide>(static_cast<const uint64_t*>(data)[i]);
    case DType::kFloat16:
      return static_cast<Wide>(Float16ToFloat(static_cast<const uint16_t*>(data)[i]));
    case DType::kBFloat16:
      return static_cast<Wide>(BFloat16ToFloat(static_cast<const uint16_t*>(data)[i]));
    case DType::kFloat32:
      return static_cast<Wide>(static_cast<const float*>(data)[i]);
    default:
      return static_cast<Wide>(static_cast<const double*>(data)[i]);
  }
}

// `value` cast to an integer `type`, in the low bits of the result.
template <typename Wide>
TM_PORTABLE uint64_t ToIntegerBits(DType type, Wide value, CastMode mode) {
  const int64_t min = IntegerMin(type);
  const uint64_t max = IntegerMax(type);
  if constexpr (std::is_floating_point_v<Wide>) {
    if (value != value) return 0;
    if (mode.round_nearest) value = std::rint(value);
    // Where max is not exact as a Wide it rounds up, so everything below it fits.
    if (value >= static_cast<Wide>(max)) return max;
    if (value <= static_cast<Wide>(min)) return static_cast<uint64_t>(min);
    return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                     : static_cast<uint64_t>(value);
  } else {
    const auto bits = static_cast<uint64_t>(value);
    if (!mode.saturate) return bits;
    if constexpr (std::is_signed_v<Wide>) {
      if (value < 0) return static_cast<uint64_t>(value < min ? min : value);
    }
    return bits > max ? max : bits;
  }
}

// Stores the low `bytes` bytes of `bits` as element `i`.
TM_PORTABLE void StoreBits(int bytes, void* data, int64_t i, uint64_t bits) {
  switch (bytes) {
    case 1:
      static_cast<uint8_t*>(data)[i] = static_cast<uint8_t>(bits);
      return;
    case 2:
      static_cast<uint16_t*>(data)[i] = static_cast<uint16_t>(bits);
      return;
    case 4:
      static_cast<uint32_t*>(data)[i] = static_cast<uint32_t>(bits);
      return;
    default:
      static_cast<uint64_t*>(data)[i] = bits;
  }
}

// Casts `value` to `type` and stores it as element `i` of `data`.
template <typename Wide>
TM_PORTABLE void StoreAs(DType type, void* data, int64_t i, Wide value, CastMode mode = {}) {
  switch (type) {
    case DType::kBool:
      return StoreBits(1, data, i, value != 0 ? 1 : 0);
    case DType::kFloat16:
      return StoreBits(2, data, i, FloatToFloat16(RoundToOdd(value)));
    case DType::kBFloat16:
      return StoreBits(2, data, i, FloatToBFloat16(RoundToOdd(value)));
    case DType::kFloat32:
      static_cast<float*>(data)[i] = static_cast<float>(value);
      return;
    case DType::kFloat64:
      static_cast<double*>(data)[i] = static_cast<double>(value);
      return;
    default:
      return StoreBits(ElementBytes(type), data, i, ToIntegerBits(type, value, mode));
  }
}

}  // namespace tensormill
