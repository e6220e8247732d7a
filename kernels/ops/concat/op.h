// Concat as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct ConcatOp {
  static constexpr const char* kName = "concat";

  int64_t axis = 0;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Field("axis", axis);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
