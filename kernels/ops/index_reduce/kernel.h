// IndexReduce as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/core/portable.h"

namespace tensormill {

enum class IndexReduceKind : uint8_t { kMax, kMin, kAbsMax, kAbsMin, kFirstMatch, kLastMatch };

TM_PORTABLE constexpr bool IsMatch(IndexReduceKind kind) {
  return kind == IndexReduceKind::kFirstMatch || kind == IndexReduceKind::kLastMatch;
}

// Every match condition, as: x is NaN ? nan_matches : (low <= x && x <= high) != outside.
struct MatchRange {
  // `real` for floats (exact as a float unless the input is float64), `integer` for signed types
  // and `natural` for the others (within the input type's range).
  union Bound {
    double real;
    int64_t integer;
    uint64_t natural;
  };

  Bound low;
  Bound high;  // may be less than `low`
  bool outside;
  bool nan_matches;
};

// in: input. out: index, value; either may be absent.
// Finds a position p in `reduced`. The index stored is the kLabel offset in `kept` plus
// label.Offset(0, p), or -1 if nothing matched. The value is the element at p, or 0.
struct IndexReducePlan {
  enum Tensor { kInput, kOutput, kLabel };

  Loop<3> kept;     // sorted by the size of the input stride, largest first; outputs are dense
  Loop<1> reduced;  // in the order that breaks ties
  Loop<1> label;
  IndexReduceKind kind;
  DType input_type;
  DType index_type;
  bool last_tie;  // unused by matches
  bool skip_nan;  // NaN loses to every number instead of winning; unused by matches
  MatchRange match;
};

}  // namespace tensormill
