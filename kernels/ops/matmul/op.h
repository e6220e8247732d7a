// Matmul as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct MatmulOp {
  static constexpr const char* kName = "matmul";

  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Field("transpose_a", transpose_a);
    fields.Field("transpose_b", transpose_b);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
