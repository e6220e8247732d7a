// TopK as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

// in: input. out: indices, values; either may be absent. Best first; NaN is above +inf.
struct TopKPlan {
  enum Tensor { kInput, kOutput };

  Loop<2> rows;
  int64_t length;  // of each row
  int64_t k;
  int64_t input_stride;   // along a row
  int64_t output_stride;  // along a row
  DType input_type;
  DType index_type;
  bool smallest;
  bool last_tie;
};

}  // namespace tensormill
