#include "tests/reference/number.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace tensormill::reference {
namespace {

// IEEE 754 in 16 bits, straight from the definition.
struct ShortFloat {
  int fraction_bits;
  int bias;

  int64_t Infinity() const { return int64_t{2 * bias + 1} << fraction_bits; }

  std::vector<float> AllValues() const {
    std::vector<float> values(1 << 16);
    for (int bits = 0; bits < 0x8000; ++bits) {
      const int exponent = bits >> fraction_bits;
      const int units = bits % (1 << fraction_bits) + (exponent == 0 ? 0 : 1 << fraction_bits);
      Real size =
          std::ldexp(static_cast<Real>(units), std::max(exponent, 1) - bias - fraction_bits);
      if (bits >= Infinity()) size = bits == Infinity() ? kInf : kNan;
      values[bits] = static_cast<float>(size);
      values[bits + 0x8000] = -values[bits];
    }
    return values;
  }

  uint64_t Encode(Real value) const {
    const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7FFF;
    if (std::isinf(value)) return sign | Infinity();
    if (value == 0) return sign;
    const int64_t exponent = std::max(std::ilogb(value), 1 - bias);
    const int64_t units = std::llrint(std::ldexp(std::abs(value), fraction_bits - exponent));
    // The leading 1 of `units` carries into the exponent field.
    return sign | std::min(((exponent + bias - 1) << fraction_bits) + units, Infinity());
  }
};

constexpr ShortFloat kFloat16 = {.fraction_bits = 10, .bias = 15};
constexpr ShortFloat kBFloat16 = {.fraction_bits = 7, .bias = 127};

}  // namespace

int Precision(DType type) {
  switch (type) {
    case DType::kBool:
      return 1;
    case DType::kFloat16:
      return 11;
    case DType::kBFloat16:
      return 8;
    case DType::kFloat32:
      return 24;
    case DType::kFloat64:
      return 53;
    default:
      return 8 * ElementBytes(type) - (IsSigned(type) ? 1 : 0);
  }
}

Real Highest(DType type) {
  switch (type) {
    case DType::kFloat16:
      return 65504;
    case DType::kBFloat16:
      return 0x1.FEp127;
    case DType::kFloat32:
      return std::numeric_limits<float>::max();
    case DType::kFloat64:
      return std::numeric_limits<double>::max();
    default:
      return ~uint64_t{0} >> (64 - Precision(type));
  }
}

Real Lowest(DType type) {
  if (IsFloat(type)) return -Highest(type);
  return IsSigned(type) ? -Highest(type) - 1 : 0;
}

Real LastPlace(DType type, Real value) {
  const int lowest = type == DType::kFloat32 ? -126 : -1022;
  const int exponent = std::isnormal(value) ? std::max(std::ilogb(value), lowest) : lowest;
  return std::ldexp(Real{1}, exponent + 1 - Precision(type));
}

bool Holds(DType to, DType from) {
  return Lowest(to) <= Lowest(from) && Highest(to) >= Highest(from) &&
         Precision(to) >= Precision(from) && (IsFloat(to) || !IsFloat(from));
}

Whole DecodeWhole(DType type, uint64_t bits) {
  if (type == DType::kBool) return bits != 0 ? 1 : 0;
  const int width = 8 * ElementBytes(type);
  const bool negative = IsSigned(type) && bits >> (width - 1) != 0;
  return negative ? Whole{bits} - (Whole{1} << width) : Whole{bits};
}

Real Decode(DType type, uint64_t bits) {
  static const std::vector<float> float16_values = kFloat16.AllValues();
  static const std::vector<float> bfloat16_values = kBFloat16.AllValues();
  switch (type) {
    case DType::kFloat16:
      return float16_values[bits];
    case DType::kBFloat16:
      return bfloat16_values[bits];
    case DType::kFloat32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::kFloat64:
      return std::bit_cast<double>(bits);
    case DType::kUInt64:
      return bits;
    default:
      return static_cast<int64_t>(DecodeWhole(type, bits));
  }
}

uint64_t EncodeWrapped(DType type, Whole value) {
  const auto bits = static_cast<uint64_t>(value);
  if (type == DType::kBool) return bits != 0 ? 1 : 0;
  return bits & ~uint64_t{0} >> (64 - 8 * ElementBytes(type));
}

uint64_t Encode(DType type, Real value) {
  switch (type) {
    case DType::kBool:
      return value != 0 ? 1 : 0;
    case DType::kFloat16:
      return kFloat16.Encode(value);
    case DType::kBFloat16:
      return kBFloat16.Encode(value);
    case DType::kFloat32:
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    case DType::kFloat64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    default:
      if (std::isnan(value)) return 0;
      value = std::clamp(value, Lowest(type), Highest(type));
      return value < 0 ? EncodeWrapped(type, static_cast<int64_t>(value))
                       : static_cast<uint64_t>(value);
  }
}

}  // namespace tensormill::reference
