// Mathematical functions of dense arrays. An element's result does not depend on its neighbours.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/ops/unary/kind.h"

namespace tensormill::cpu::simd {

// For float32 and float64, and the kinds that a Formula has.
void Apply(UnaryKind kind, DType type, const void* x, void* out, int64_t count);
// For float32, float64, int64 and uint64. `out` is neither input.
void Power(DType type, const void* base, const void* exponent, void* out, int64_t count);

}  // namespace tensormill::cpu::simd
