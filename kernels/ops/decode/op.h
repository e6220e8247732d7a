// Decode as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

#include "kernels/ops/image/op.h"

namespace tensormill {

struct DecodeOp {
  static constexpr const char* kName = "decode";

  ImageOp::Format target = ImageOp::Format::kRgb;
  int64_t max_pixels = 0;

  void ListFields(auto& fields) {
    fields.Field("target", target);
    fields.Field("max_pixels", max_pixels);
  }
};

}  // namespace tensormill
