// Unary as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"
#include "kernels/ops/unary/kind.h"

namespace tensormill {

struct UnaryOp {
  static constexpr const char* kName = "unary";

  UnaryKind kind = UnaryKind::kAbs;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
