// Kernels that move bytes, whatever their type. Pointers need no alignment.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

// One loop of a copy. Strides are in bytes.
struct Axis {
  int64_t size;
  int64_t from;
  int64_t to;
};

enum class Stores : uint8_t {
  kCached,
  kStreamed,  // long runs go past the cache, which saves reading the lines that they replace
};

// Makes this thread's streamed stores visible to others.
void FinishStores(Stores stores);

void CopyRuns(int64_t run_bytes, Axis inner, Axis outer, const char* source, char* destination,
              Stores stores);

// Repeats one element along `inner`, for at least 16 dense bytes. Elements have 1, 2, 4 or 8 bytes.
void Fill(Axis inner, Axis outer, const char* source, char* destination);

// A group of runs takes at most kShuffleBytes on either side, and the destination is dense over
// `group` and `along`.
inline constexpr int64_t kShuffleBytes = 16;
void Shuffle(int64_t run_bytes, Axis group, Axis along, Axis outer, const char* source,
             char* destination);

// `across.from` and `down.to` both are the size of an element: 1, 2, 4 or 8.
void Transpose(Axis across, Axis down, const char* source, char* destination);

// A list of places, each `offsets[i] * scale_bytes` from some origin.
struct Places {
  const void* offsets;
  DType type;  // uint32 or int64
  int64_t count;
  int64_t scale_bytes;
};

// Copies the run at each place to `destination + i * pitch_bytes`.
void GatherRuns(const char* origin, const Places& places, int64_t run_bytes, char* destination,
                int64_t pitch_bytes);

}  // namespace tensormill::cpu::simd
