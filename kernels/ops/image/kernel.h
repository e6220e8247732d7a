// Image as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill {

enum class Filter : uint8_t { kBilinear, kNearest, kArea, kBicubic };

// No frame and no resized image is wider or higher.
inline constexpr int kMaxImageSide = 16384;
// A crop is never scaled to a longer side, so that places on it stay exact.
inline constexpr int kMaxScaledSide = 1 << 20;

// in: frames; crops, dense, which may be absent.
// out: images, dense, one for each crop of each frame; their windows, dense. One may be absent.
// resampling.h says which samples make a pixel. They are blended, then mixed into channels, clamped
// to [0, 255], scaled and shifted, and cast with rounding to nearest.
struct ImagePlan {
  // Pixel (x, y) has `samples` bytes at RowOffset(y) + ByteOf(x).
  struct Plane {
    TM_PORTABLE int64_t RowOffset(int y) const { return offset + (y >> row_shift) * row_stride; }
    TM_PORTABLE int ByteOf(int x) const { return (x >> column_shift) * column_stride; }

    int64_t offset;
    int64_t row_stride;
    int column_stride;
    int samples;
    int row_shift;
    int column_shift;
  };
  struct Channel {
    float mix[3];  // of the planes' samples, in order
    float bias;
    float scale;
    float shift;
    float padding;  // already scaled and shifted
  };

  // Whether a pixel comes from a Support, and not from Taps.
  TM_PORTABLE bool convolves() const { return antialias || filter == Filter::kBicubic; }

  int64_t frames;
  int64_t frame_stride;
  int64_t crops;              // of each frame
  int64_t crop_frame_stride;  // 0 if frames share their crops
  int frame_width;
  int frame_height;
  int width;
  int height;
  int shorter_side;  // or 0
  int plane_count;   // with 1 or 3 samples in all
  int channel_count;
  Plane planes[3];  // the last two differ only in their offsets
  Channel channels[3];
  Filter filter;
  bool antialias;
  bool letterbox;
  bool channels_last;
  DType crop_type;
  DType output_type;
};

}  // namespace tensormill
