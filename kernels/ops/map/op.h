// Map as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"
#include "kernels/ops/map/kernel.h"

namespace tensormill {

struct MapOp {
  static constexpr const char* kName = "map";

  MapKind kind = MapKind::kAdd;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
