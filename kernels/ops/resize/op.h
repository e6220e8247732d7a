// Resize as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct ResizeOp {
  static constexpr const char* kName = "resize";
  enum class Filter : uint8_t { kBilinear, kNearest };

  int64_t height = 0;
  int64_t width = 0;
  Filter filter = Filter::kBilinear;
  bool align_corners = false;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Field("height", height);
    fields.Field("width", width);
    fields.Field("filter", filter);
    fields.Field("align_corners", align_corners);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
