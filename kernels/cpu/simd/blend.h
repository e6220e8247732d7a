// The two passes of a bilinear resize, for float32 and float64, with the bits of Blend.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

// Blends row[firsts[i]] with the element after it. `firsts` are whole numbers that do not fall, and
// `readable` elements can be read from `row` on.
// What lies `ahead_bytes` further is fetched meanwhile.
void BlendAlong(DType type, const void* row, int64_t readable, int64_t ahead_bytes,
                const void* firsts, const void* weights, void* out, int64_t count);

// `weight` is not 0.
void BlendRows(DType type, const void* first, const void* next, double weight, void* out,
               int64_t count);

}  // namespace tensormill::cpu::simd
