// Morphology as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

namespace tensormill {

struct MorphologyOp {
  static constexpr const char* kName = "morphology";
  enum class Kind : uint8_t { kDilate, kErode };

  Kind kind = Kind::kDilate;
  int64_t height = 0;
  int64_t width = 0;
  bool channels_last = false;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("height", height);
    fields.Field("width", width);
    fields.Field("channels_last", channels_last);
  }
};

}  // namespace tensormill
