// Gather as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

namespace tensormill {

struct GatherOp {
  static constexpr const char* kName = "gather";
  enum class Mode : uint8_t { kAxis, kNd, kElements };

  Mode mode = Mode::kAxis;
  int64_t axis = 0;
  int64_t batch_dims = 0;

  void ListFields(auto& fields) {
    fields.Field("mode", mode);
    fields.Field("axis", axis);
    fields.Field("batch_dims", batch_dims);
  }
};

}  // namespace tensormill
