// The variants of each op, shared by op descriptions and plans. docs/ops.md defines them.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

enum class ReduceKind : uint8_t {
  kSum,
  kMean,
  kProd,
  kMin,
  kMax,
  kL1,
  kL2,
  kSumSquare,
  kLogSum,
  kLogSumExp,
  kAny,
  kAll,
};

enum class IndexReduceKind : uint8_t { kMax, kMin, kAbsMax, kAbsMin, kFirstMatch, kLastMatch };

enum class ScatterKind : uint8_t { kNone, kAdd, kMul, kMin, kMax };

enum class MapKind : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kAbsDifference,
  kMin,
  kMax,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
};

enum class Filter : uint8_t { kBilinear, kNearest, kArea };

enum class BoxForm : uint8_t { kCorners, kCenters };

TM_PORTABLE constexpr bool IsMatch(IndexReduceKind kind) {
  return kind >= IndexReduceKind::kFirstMatch;
}
TM_PORTABLE constexpr bool IsComparison(MapKind kind) { return kind >= MapKind::kEqual; }

}  // namespace tensormill
