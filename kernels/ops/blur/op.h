// Blur as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct BlurOp {
  static constexpr const char* kName = "blur";
  enum class Kind : uint8_t { kBox, kGaussian };

  Kind kind = Kind::kBox;
  int64_t height = 0;
  int64_t width = 0;
  double sigma = 0;
  bool channels_last = false;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("height", height);
    fields.Field("width", width);
    fields.Field("sigma", sigma);
    fields.Field("channels_last", channels_last);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
