// Softmax as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct SoftmaxOp {
  static constexpr const char* kName = "softmax";

  int64_t axis = -1;
  bool log = false;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Field("axis", axis);
    fields.Field("log", log);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
