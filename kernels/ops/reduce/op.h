// Reduce as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/reduce/kernel.h"

namespace tensormill {

struct ReduceOp {
  static constexpr const char* kName = "reduce";

  ReduceKind kind = ReduceKind::kSum;
  Dims axes;
  bool keep_dims = false;
  bool noop_with_empty_axes = false;
  bool skip_nan = false;
  std::optional<DType> dtype;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("axes", axes);
    fields.Field("keep_dims", keep_dims);
    fields.Field("noop_with_empty_axes", noop_with_empty_axes);
    fields.Field("skip_nan", skip_nan);
    fields.Field("dtype", dtype);
  }
};

}  // namespace tensormill
