// Decode as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

namespace tensormill {

// All that planning needs of a file. ReadPictureHeader gives it.
struct PictureHeader {
  enum class Format : uint8_t { kUnread, kJpeg, kPng };

  static constexpr int32_t kMaxSide = 16384;
  static constexpr int64_t kMaxPixels = int64_t{1} << 27;

  // Whether the stored rows become the upright picture's columns.
  bool IsSideways() const { return orientation >= 5; }

  Format format;
  uint8_t orientation;  // EXIF's, from 1 to 8
  int32_t height;       // as stored
  int32_t width;
  // What a JPEG of several scans must hold until its last one, or else 0.
  int64_t coefficient_bytes;
};

// in: the file, dense. out: the upright picture, dense.
// It ends the job with kBadFile if the file is damaged, or does not fit `header`.
struct DecodePlan {
  int64_t InputBytes(int /*input*/) const { return file_bytes; }
  int64_t OutputBytes(int /*output*/) const {
    return int64_t{header.height} * header.width * channels;
  }

  PictureHeader header;
  int64_t file_bytes;
  int channels;  // 3, or 1 for grey
  bool blue_first;
  // So many stored columns at each side are never read, and need not be written.
  int unread_columns;
};

}  // namespace tensormill
