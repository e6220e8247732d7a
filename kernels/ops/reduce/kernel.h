// Reduce as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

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

// in: input. out: output.
// Floats accumulate in at least float32, and in float64 if either type is float64. kMin and kMax
// have equal types, never bool; kAny and kAll give bool.
struct ReducePlan {
  enum Tensor { kInput, kOutput };

  Loop<2> kept;     // sorted by the size of the input stride, largest first; the output is dense
  Loop<1> reduced;  // sorted likewise, and no stride is negative
  ReduceKind kind;
  DType input_type;
  DType output_type;
  bool skip_nan;  // only with float inputs
};

}  // namespace tensormill
