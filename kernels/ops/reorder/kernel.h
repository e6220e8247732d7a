// Reorder as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/convert.h"
#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

// in: source, scale, shift, old, factor. out: destination.
// Scale and shift are arrays of `compute_type`, absent for kCast and kAccumulateOnly. Old is
// present if `accumulate`, and has the destination's type and strides. So is the factor, for a
// formula to read. Arithmetic rounds to `compute_type` after every operation: no fused
// multiply-add.
struct ReorderPlan {
  enum Tensor { kSource, kDestination, kChannel };
  enum class Arithmetic : uint8_t {
    kCast,            // none; between equal types, a copy of the bits
    kMultiply,        // x * scale + shift
    kDivide,          // x / scale + shift
    kQuantize,        // q = rint(x / scale); (q is NaN ? 0 : q) + shift
    kDequantize,      // (x - shift) * scale
    kAccumulateOnly,  // x, converted to `compute_type`
  };

  Loop<3> loop;  // sorted by destination stride, largest first; those are all positive
  DType source_type;
  DType destination_type;
  DType compute_type;  // float32 or float64; unused by kCast
  Arithmetic arithmetic;
  CastMode cast;
  bool accumulate;  // then adds factor * old; never with kCast or kQuantize
  double factor;    // exact in `compute_type`
};

}  // namespace tensormill
