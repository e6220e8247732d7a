// What the decoders of JPEG and PNG share.
//
// Both libraries report an error by longjmp. So between their setjmp and them, no object may need
// its destructor. They get the file in copied pieces, since its own memory can change under them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "kernels/cpu/context.h"

namespace tensormill::cpu {

// Puts stored pixels where they belong in the upright picture, in its channels.
class Canvas {
 public:
  static constexpr int kStripRows = 64;  // so that a sideways picture is written in runs
  static constexpr int kMaxSamples = 4;  // that a decoder may put into a strip, for each pixel

  // Some stored pixels, at even distances.
  struct Grid {
    int y = 0;
    int x = 0;
    int y_step = 1;
    int x_step = 1;
    int rows = 0;
    int columns = 0;
  };

  static int64_t StripBytes(const DecodePlan& plan) {
    return kStripRows * Pitch(plan.header.width);
  }

  Canvas(const DecodePlan& plan, void* picture, char* strip);

  // Where stored row `y` can go as it is, with `samples` for each pixel, or null if it needs Draw.
  uint8_t* RowInPlace(int y, int samples) const;
  uint8_t* StripRow(int row) const { return strip_ + row * Pitch(width_); }
  // From the strip. Its pixels are in the picture's channels, or red, green and blue for a grey
  // one.
  void Draw(const Grid& grid, int samples) const;

 private:
  // An odd number of cache lines, so that a column's pixels do not compete for one set.
  static int64_t Pitch(int width) { return RoundUp(int64_t{kMaxSamples} * width, 128) + 64; }

  const int width_;
  const int channels_;
  uint8_t* const strip_;
  uint8_t* origin_;  // of the first stored pixel
  int64_t x_bytes_;  // from one stored pixel to the next
  int64_t y_bytes_;
};

struct Decoding {
  const DecodePlan& plan;
  std::span<const uint8_t> file;
  const Canvas& canvas;
  char* coefficients;  // of the header's `coefficient_bytes`
  Context& context;
};

inline constexpr const char* kChangedFile = "its header has changed since the request was planned";

// These return what is wrong with the file, or nothing. They end early if the job is to stop.
std::string DecodeJpeg(const Decoding& decoding);
std::string DecodePng(const Decoding& decoding);

}  // namespace tensormill::cpu
