// Sorting numbers, largest first.
#pragma once

#include <cstdint>

#include "kernels/core/wide_integer.h"

namespace tensormill::cpu::simd {

// For more, Highway's sort is faster, although its older versions start with a system call.
inline constexpr int64_t kFewToSort = 128;

void SortDescending(int32_t* values, int64_t count);
void SortDescending(int64_t* values, int64_t count);
void SortDescending(Int128* values, int64_t count);

// Moves about half of the values, which all differ, to the front: the larger ones. Returns how
// many, which of two or more values is neither none nor all.
int64_t PartitionDescending(int64_t* values, int64_t count);
int64_t PartitionDescending(Int128* values, int64_t count);

}  // namespace tensormill::cpu::simd
