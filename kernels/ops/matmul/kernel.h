// Matmul as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/core/portable.h"

namespace tensormill {

// in: a, b. out: output, dense (batches, a.lines, b.lines).
// Each result is the dot product of a line of a with a line of b. Both widen to `compute_type`, and
// the sum is cast with the default CastMode.
//
// The sizes need not be the caller's: batches that share b become more lines of a, and a matrix
// times a column is planned as a row times a matrix, whose results lie in the same order.
struct MatmulPlan {
  enum Tensor { kA, kB };

  // The most terms that may be added up in float32. Longer sums are joined in float64.
  static constexpr int64_t kLongestRun = 16384;

  // One matrix of an input. Its lines are the rows of a, or the columns of b.
  struct Factor {
    int64_t lines;
    int64_t line_stride;
    int64_t depth_stride;  // along a line
    DType type;

    // Whether a line's elements lie closer together than the lines do.
    TM_PORTABLE bool LiesAlongDepth() const {
      if (depth_stride == 1 || lines == 1) return true;
      return (depth_stride < 0 ? -depth_stride : depth_stride) <
             (line_stride < 0 ? -line_stride : line_stride);
    }
  };

  TM_PORTABLE int64_t Rows() const { return batches.Count() * a.lines; }
  TM_PORTABLE int64_t RowLength() const { return b.lines; }

  Loop<2> batches;
  Factor a;
  Factor b;
  int64_t depth;       // the length of every line
  DType compute_type;  // float32 or float64, no narrower than an input; or uint64, which wraps
  DType output_type;
};

}  // namespace tensormill
