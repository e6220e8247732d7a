// Scatter as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

#include "kernels/ops/scatter/kernel.h"

namespace tensormill {

struct ScatterOp {
  static constexpr const char* kName = "scatter";
  enum class Mode : uint8_t { kNd, kElements };

  Mode mode = Mode::kNd;
  ScatterKind kind = ScatterKind::kNone;
  int64_t axis = 0;
  bool unordered = false;
  bool exclude_old = false;
  bool drop_invalid = false;

  void ListFields(auto& fields) {
    fields.Field("mode", mode);
    fields.Field("reduction", kind);
    fields.Field("axis", axis);
    fields.Field("unordered", unordered);
    fields.Field("exclude_old", exclude_old);
    fields.Field("drop_invalid", drop_invalid);
  }
};

}  // namespace tensormill
