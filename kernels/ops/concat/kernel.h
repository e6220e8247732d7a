// Concat as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace tensormill {

// in: the parts, each dense (rows, its bytes). out: output, dense.
// A row of the output is the same row of every part, end to end.
struct ConcatPlan {
  static constexpr int kMaxParts = 8;

  TM_PORTABLE int64_t RowBytes() const {
    int64_t bytes = 0;
    for (int part = 0; part < parts; ++part) bytes += part_bytes[part];
    return bytes;
  }

  int64_t rows;
  int parts;
  int64_t part_bytes[kMaxParts];
};

}  // namespace tensormill
