// Where as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"

namespace tensormill {

struct WhereOp {
  static constexpr const char* kName = "where";

  std::optional<DType> dtype;

  void ListFields(auto& fields) { fields.Field("dtype", dtype); }
};

}  // namespace tensormill
