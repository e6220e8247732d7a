// Casts of dense arrays, by the rules of kernels/core/convert.h.
#pragma once

#include <cstdint>

#include "kernels/core/convert.h"
#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

// Between equal types, copies the bits. The arrays are apart, or the same if the sizes are.
void Cast(DType from, const void* source, DType to, void* destination, int64_t count,
          CastMode mode = {});

}  // namespace tensormill::cpu::simd
