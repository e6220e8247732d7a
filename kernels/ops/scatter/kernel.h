// Scatter as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill {

enum class ScatterKind : uint8_t { kNone, kAdd, kMul, kMin, kMax, kMean };

// in: slots, updates. out: data, dense (rows, row_length), which holds its old values.
// Update i, a row, is combined into row slots[i].
struct ScatterPlan {
  int64_t count;  // of slots
  int64_t rows;
  int64_t row_length;
  int64_t update_stride;   // between updates; may be zero or negative
  int64_t element_stride;  // within an update; likewise
  ScatterKind kind;
  DType type;  // never bool
  DType slot_type;
  bool unordered;
};

}  // namespace tensormill
