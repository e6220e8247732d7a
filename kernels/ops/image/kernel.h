// Image as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill {

enum class Filter : uint8_t { kBilinear, kNearest, kArea, kBicubic };

// No frame and no resized image is wider or higher.
inline constexpr int kMaxImageSide = 16384;

// in: frames; crops, dense, which may be absent. out: images, dense, one for each crop of each
// frame. resampling.h says which samples make a pixel. They are blended, then mixed into channels,
// clamped to [0, 255], scaled and shifted, and cast with rounding to nearest.
struct ImagePlan {
  // Pixel (x, y) has `samples` bytes at offset + (y >> shift) * row_stride + (x >> shift) *
  // samples.
  struct Plane {
    int64_t offset;
    int64_t row_stride;
    int samples;
    int shift;
  };
  struct Channel {
    float mix[3];  // of the planes' samples, in order
    float bias;
    float scale;
    float shift;
    float padding;  // already scaled and shifted
  };

  int64_t frames;
  int64_t frame_stride;
  int64_t crops;              // of each frame
  int64_t crop_frame_stride;  // 0 if frames share their crops
  int frame_width;
  int frame_height;
  int width;
  int height;
  int plane_count;  // with 1 or 3 samples in all
  int channel_count;
  Plane planes[3];
  Channel channels[3];
  Filter filter;
  bool letterbox;
  bool channels_last;
  DType crop_type;
  DType output_type;
};

}  // namespace tensormill
