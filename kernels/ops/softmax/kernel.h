// Softmax as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/core/portable.h"

namespace tensormill {

// in: input. out: output, dense.
// A line is the elements along the axis. The input widens to `compute_type`.
struct SoftmaxPlan {
  enum Tensor { kInput, kOutput };

  // Whether the lines are the rows of the output.
  TM_PORTABLE bool AlongRows() const { return output_stride == 1; }
  TM_PORTABLE int64_t Rows() const { return lines.Count() / output_stride * Height(); }
  TM_PORTABLE int64_t RowLength() const { return AlongRows() ? length : output_stride; }
  // The rows of the output that one line crosses.
  TM_PORTABLE int64_t Height() const { return AlongRows() ? 1 : length; }

  Loop<2> lines;          // in the output's order
  int64_t length;         // of each line
  int64_t input_stride;   // along a line
  int64_t output_stride;  // along a line
  DType input_type;
  DType compute_type;  // float32 or float64, no narrower than the input or the output
  DType output_type;
  bool log;
};

}  // namespace tensormill
