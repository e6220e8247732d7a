// Element types.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};
inline constexpr int kDTypeCount = 13;

TM_PORTABLE constexpr bool IsFloat(DType t) {
  return t == DType::kFloat16 || t == DType::kBFloat16 || t == DType::kFloat32 ||
         t == DType::kFloat64;
}
TM_PORTABLE constexpr bool IsSigned(DType t) {
  return t == DType::kInt8 || t == DType::kInt16 || t == DType::kInt32 || t == DType::kInt64;
}
TM_PORTABLE constexpr bool IsUnsigned(DType t) {
  return t == DType::kUInt8 || t == DType::kUInt16 || t == DType::kUInt32 || t == DType::kUInt64;
}
TM_PORTABLE constexpr bool IsInteger(DType t) { return IsSigned(t) || IsUnsigned(t); }

TM_PORTABLE constexpr int ElementBytes(DType t) {
  switch (t) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUInt8:
      return 1;
    case DType::kInt16:
    case DType::kUInt16:
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kInt32:
    case DType::kUInt32:
    case DType::kFloat32:
      return 4;
    default:
      return 8;
  }
}

// The range of an integer type or of bool.
TM_PORTABLE constexpr uint64_t IntegerMax(DType t) {
  if (t == DType::kBool) return 1;
  return ~uint64_t{0} >> (64 - 8 * ElementBytes(t) + (IsSigned(t) ? 1 : 0));
}
TM_PORTABLE constexpr int64_t IntegerMin(DType t) {
  return IsSigned(t) ? -static_cast<int64_t>(IntegerMax(t)) - 1 : 0;
}

// Whether every value of `from` is also a value of `to`.
TM_PORTABLE constexpr bool HoldsExactly(DType to, DType from) {
  if (to == from || from == DType::kBool) return true;
  if (IsFloat(to)) return ElementBytes(to) > ElementBytes(from);
  return !IsFloat(from) && IntegerMin(to) <= IntegerMin(from) && IntegerMax(to) >= IntegerMax(from);
}

// As numpy spells it.
inline const char* DTypeName(DType t) {
  switch (t) {
    case DType::kBool:
      return "bool";
    case DType::kInt8:
      return "int8";
    case DType::kInt16:
      return "int16";
    case DType::kInt32:
      return "int32";
    case DType::kInt64:
      return "int64";
    case DType::kUInt8:
      return "uint8";
    case DType::kUInt16:
      return "uint16";
    case DType::kUInt32:
      return "uint32";
    case DType::kUInt64:
      return "uint64";
    case DType::kFloat16:
      return "float16";
    case DType::kBFloat16:
      return "bfloat16";
    case DType::kFloat32:
      return "float32";
    case DType::kFloat64:
      return "float64";
  }
  return "unknown";
}

}  // namespace tensormill
