// TopK as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill {

struct TopKOp {
  static constexpr const char* kName = "top_k";

  int64_t k = 0;
  int64_t axis = -1;
  bool smallest = false;
  bool last_tie = false;
  DType index_dtype = DType::kInt64;

  void ListFields(auto& fields) {
    fields.Field("k", k);
    fields.Field("axis", axis);
    fields.Field("smallest", smallest);
    fields.Field("last_tie", last_tie);
    fields.Field("index_dtype", index_dtype);
  }
};

}  // namespace tensormill
