// Other libraries, called directly, with outputs and threads made ready beforehand.
#pragma once

#include <functional>

#include "kernels/core/ops.h"
#include "kernels/core/tensor.h"

namespace tensormill::bench {

// Takes the addresses of an op's inputs, and of its outputs.
using Call = std::function<void(char* const* inputs, char* const* outputs)>;

// `op` on a dense `x`. Empty where the library, or this benchmark's use of it, lacks the op.
Call OneDnnCall(const Op& op, const TensorType& x, int threads);
Call EigenCall(const Op& op, const TensorType& x, int threads);

}  // namespace tensormill::bench
