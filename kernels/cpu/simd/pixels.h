// The stages that make a row of an image: blending rows and columns, apart or at once, and colour.
#pragma once

#include <cstdint>

#include "kernels/core/resampling.h"

namespace tensormill::cpu::simd {

// Pixels of a row that are made at a time, so that all their state stays in the first-level cache.
inline constexpr int kStripPixels = 1024;
// BlendColumns may read this many floats past the last that it uses.
inline constexpr int kBlendSlack = 16;

// Of a pixel from `taps.first` on.
inline float WeightOf(const Taps& taps, int pixel) {
  if (pixel == taps.first) return taps.first_weight;
  if (pixel == taps.last) return taps.last_weight;
  return pixel < taps.last ? taps.middle_weight : 0;
}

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

// Blending at once, straight from the frame's bytes, where each four pixels of a strip come from a
// window of 16 bytes in each of a few rows.
inline constexpr int kWindowBytes = 16;
inline constexpr int kWindowPixels = 4;
inline constexpr int kMaxWindowTaps = 5;
inline constexpr int kMaxWindowRows = 8;

// Pixel i is the sum over taps k of weights[k][i] times byte picks[k][i] of its window. Entries are
// filled up to a multiple of kBlendSlack.
struct ColumnWindows {
  // A pick's other bytes make a byte shuffle give zeros.
  static constexpr uint32_t kPickMask = 0x80808000;

  int taps;
  int32_t starts[kStripPixels / kWindowPixels];
  alignas(64) uint32_t picks[kMaxWindowTaps][kStripPixels];
  alignas(64) float weights[kMaxWindowTaps][kStripPixels];
};

// Rows are as for BlendRows. May write up to the next multiple of kBlendSlack.
void BlendWindows(const uint8_t* first, int64_t stride, int shift, const Taps& taps,
                  const ColumnWindows& windows, int count, float* samples);

void PadLevels(float level, int count, float* levels);

// `samples` holds 1 or 3 arrays, and `levels` one for each of the plan's channels.
void MixChannels(const ImagePlan& plan, const float* const* samples, int sample_count, int count,
                 float* const* levels);

}  // namespace tensormill::cpu::simd
