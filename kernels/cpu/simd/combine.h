// Scatter's inner loops.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/ops/scatter/kernel.h"

namespace tensormill::cpu::simd {

// For each i in order, update picks[i], or with no picks update i, goes into row rows[i]. Strides
// are in elements.
struct Updates {
  const uint32_t* rows;
  const uint32_t* picks;
  int64_t count;
  const char* values;
  int64_t length;
  int64_t update_stride;
  int64_t element_stride;
  const char* upcoming = nullptr;  // if set, 8 bytes for each update are fetched, and not the data
};

using Combine = void (*)(const Updates& updates, char* data, int64_t row_stride);

// float16 and bfloat16 allow only kNone. A mean adds.
Combine PickCombine(ScatterKind kind, DType type);

// Divides each dense row of float32 or float64 whose count is not 0 by that count plus `extra`.
void DivideRows(DType type, const int64_t* counts, int extra, int64_t rows, int64_t length,
                void* data);

}  // namespace tensormill::cpu::simd
