// Image as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/core/dtype.h"
#include "kernels/ops/image/kernel.h"
#include "kernels/ops/reorder/op.h"

namespace tensormill {

struct ImageOp {
  static constexpr const char* kName = "image";
  enum class Format : uint8_t {
    kRgb,
    kBgr,
    kGray,
    kI420,
    kNv12,
    kNv21,
    kYv12,
    kYuyv,
    kRgba,
    kBgra
  };
  enum class Matrix : uint8_t { kBt601, kBt709 };

  // Of a format whose pixels have their samples side by side, the bytes of a pixel. Otherwise 0.
  static constexpr int PackedBytes(Format format) {
    if (format == Format::kRgb || format == Format::kBgr) return 3;
    if (format == Format::kRgba || format == Format::kBgra) return 4;
    return format == Format::kYuyv ? 2 : 0;
  }
  static constexpr bool IsPacked(Format format) { return PackedBytes(format) != 0; }

  Format source = Format::kRgb;
  std::optional<Format> target;
  int64_t height = 0;
  int64_t width = 0;
  Filter filter = Filter::kBilinear;
  bool letterbox = false;
  std::vector<double> padding;
  Matrix matrix = Matrix::kBt601;
  bool full_range = false;
  std::optional<ReorderOp::Affine> affine;
  bool channels_last = false;
  std::optional<DType> dtype;
  int64_t frame_height = 0;
  int64_t frame_width = 0;
  bool batch = false;
  bool antialias = false;
  bool window = false;
  int64_t shorter_side = 0;

  void ListFields(auto& fields) {
    fields.Required("source", source);
    fields.Field("target", target);
    fields.Field("height", height);
    fields.Field("width", width);
    fields.Field("filter", filter);
    fields.Field("letterbox", letterbox);
    fields.Field("padding", padding);
    fields.Field("matrix", matrix);
    fields.Field("full_range", full_range);
    fields.Field("affine", affine);
    fields.Field("channels_last", channels_last);
    fields.Field("dtype", dtype);
    fields.Field("frame_height", frame_height);
    fields.Field("frame_width", frame_width);
    fields.Field("batch", batch);
    fields.Field("antialias", antialias);
    fields.Field("window", window);
    fields.Field("shorter_side", shorter_side);
  }
};

}  // namespace tensormill
