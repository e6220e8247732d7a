// Map as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/core/portable.h"

namespace tensormill {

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
  // The planner makes these of other kernels, so no MapPlan has them.
  kPow,
  kAnd,
  kOr,
  kXor,
};

TM_PORTABLE constexpr bool IsComparison(MapKind kind) {
  return kind == MapKind::kEqual || kind == MapKind::kNotEqual || kind == MapKind::kLess ||
         kind == MapKind::kLessEqual || kind == MapKind::kGreater || kind == MapKind::kGreaterEqual;
}

// Wraps. A negative exponent gives the truncated quotient, which for a base of 0 is 0.
template <typename Integer>
TM_PORTABLE Integer IntegerPower(Integer base, Integer exponent) {
  if constexpr (std::is_signed_v<Integer>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    if (exponent < 0) exponent &= 1;
  }
  uint64_t power = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) power *= square;
  }
  return static_cast<Integer>(power);
}

// in: a, b. out: output, dense in the loop's order.
// Both inputs widen to `compute_type`, and the result is cast with the default CastMode.
struct MapPlan {
  enum Tensor { kA, kB };

  Loop<2> loop;
  MapKind kind;
  DType a_type;
  DType b_type;
  DType compute_type;  // float32, float64, int64 or uint64
  DType output_type;
};

}  // namespace tensormill
