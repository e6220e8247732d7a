// Scatter as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/ops/locate/kernel.h"

namespace tensormill {

enum class ScatterKind : uint8_t { kNone, kAdd, kMul, kMin, kMax, kMean };

// The value that changes nothing that it is combined with, once it is cast to the data's type.
inline double IdentityOf(ScatterKind kind) {
  if (kind == ScatterKind::kMin) return INFINITY;
  if (kind == ScatterKind::kMax) return -INFINITY;
  return kind == ScatterKind::kMul ? 1.0 : -0.0;
}

// A GPU takes all the updates of a mean in one sort, which has room for this many.
inline constexpr int64_t kMaxGpuMeanUpdates = int64_t{1} << 30;

// in: slots or indices, updates, old. out: data. The last two are dense (rows, row_length). If
// `old` is absent, the data holds its old values. Update i, a row, is combined into row slots[i]. A
// mean adds, and then divides each row that has updates by their number plus `old_weight`. Its
// integers are added exactly, and rounded down.
struct ScatterPlan {
  int64_t count;  // of slots
  int64_t rows;
  int64_t row_length;
  int64_t update_stride;   // between updates; may be zero or negative
  int64_t element_stride;  // within an update; likewise
  int old_weight;          // 0 or 1
  ScatterKind kind;
  DType type;  // never bool
  DType slot_type;
  bool unordered;
  bool drops;  // a slot may be `rows`, and its update is then left out
  SlotSource source;
};

}  // namespace tensormill
