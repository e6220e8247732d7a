// Gather as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/tensor.h"

namespace tensormill {

struct GatherOp {
  static constexpr const char* kName = "gather";
  enum class Mode : uint8_t { kAxis, kNd, kElements };

  Mode mode = Mode::kAxis;
  int64_t axis = 0;
  int64_t batch_dims = 0;
  std::optional<Scalar> fill;

  void ListFields(auto& fields) {
    fields.Field("mode", mode);
    fields.Field("axis", axis);
    fields.Field("batch_dims", batch_dims);
    fields.Field("fill", fill);
  }
};

}  // namespace tensormill
