// The three stages that make a row of an image: blending rows, blending columns, and colour.
#pragma once

#include <cstdint>

#include "kernels/core/resampling.h"

namespace tensormill::cpu::simd {

// Pixels of a row that are made at a time, so that all their state stays in the first-level cache.
inline constexpr int kStripPixels = 1024;
// BlendColumns may read this many floats past the last that it uses.
inline constexpr int kBlendSlack = 16;

// Blends `count` bytes of the rows that `taps` names. Row y starts at first + (y >> shift) *
// stride.
void BlendRows(const uint8_t* first, int64_t stride, int shift, const Taps& taps, int count,
               float* blended);

// Each pixel of a strip as a blend of two places in a row. Entries after the last repeat it, up to
// a multiple of kBlendSlack, and places never fall.
struct ColumnPairs {
  alignas(64) int32_t first[kStripPixels];
  alignas(64) int32_t last[kStripPixels];
  alignas(64) float last_weight[kStripPixels];
};

// May write up to the next multiple of kBlendSlack.
void BlendColumns(const float* row, const ColumnPairs& pairs, int count, float* samples);

void PadLevels(float level, int count, float* levels);

// `samples` holds 1 or 3 arrays.
void MixChannel(const ImagePlan::Channel& channel, const float* const* samples, int sample_count,
                int count, float* levels);

}  // namespace tensormill::cpu::simd
