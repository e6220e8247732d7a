// Elements as plain numbers. Nothing here comes from the kernels' own conversions, so that a fault
// in those cannot hide by being on both sides of a comparison.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "kernels/core/dtype.h"

namespace tensormill::reference {

// Holds every value of every type exactly, and the square of any of them without overflow.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

using Whole = __int128_t;

inline constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
inline constexpr Real kInf = std::numeric_limits<Real>::infinity();

// Smallest first.
inline constexpr std::array kIntegerTypes = {DType::kInt8,   DType::kUInt8, DType::kInt16,
                                             DType::kUInt16, DType::kInt32, DType::kUInt32,
                                             DType::kInt64,  DType::kUInt64};
inline constexpr std::array kFloatTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                           DType::kFloat64};
inline constexpr std::array kAllTypes = {
    DType::kBool,     DType::kInt8,    DType::kUInt8,  DType::kInt16,  DType::kUInt16,
    DType::kInt32,    DType::kUInt32,  DType::kInt64,  DType::kUInt64, DType::kFloat16,
    DType::kBFloat16, DType::kFloat32, DType::kFloat64};

// The finite range.
Real Lowest(DType type);
Real Highest(DType type);
// Significant bits: whole numbers below 2^Precision are exact.
int Precision(DType type);
// Whether every value of `from` is a value of `to`.
bool Holds(DType to, DType from);

// The distance between neighbouring values of float32 or float64 at `value`.
Real LastPlace(DType type, Real value);

// A bool decodes to 0 or 1.
Real Decode(DType type, uint64_t bits);
Whole DecodeWhole(DType type, uint64_t bits);

// To a float, rounds to nearest-even. To an integer, truncates and saturates, and NaN gives 0.
uint64_t Encode(DType type, Real value);
// To an integer type or bool, modulo 2^64 and then modulo the integer type's size.
uint64_t EncodeWrapped(DType type, Whole value);

inline Real Round(DType type, Real value) { return Decode(type, Encode(type, value)); }

}  // namespace tensormill::reference
