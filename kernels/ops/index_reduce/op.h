// IndexReduce as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/index_reduce/kernel.h"

namespace tensormill {

struct Condition {
  enum class Kind : uint8_t {
    kWithin,
    kNotWithin,
    kEqual,
    kNotEqual,
    kLess,
    kLessEqual,
    kGreater,
    kGreaterEqual,
    kAbsLess,
    kAbsLessEqual,
    kAbsGreater,
    kAbsGreaterEqual,
    kIsInfinite,
    kIsNan,
    kIsFinite,
    kIsNotFinite,
  };

  Kind kind = Kind::kNotEqual;
  Scalar value = 0.0;
  Scalar tolerance = 0.0;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("value", value);
    fields.Field("tolerance", tolerance);
  }
};

struct IndexReduceOp {
  static constexpr const char* kName = "index_reduce";
  enum class IndexForm : uint8_t { kWithinAxes, kFlat, kCoordinate };

  IndexReduceKind kind = IndexReduceKind::kMax;
  Dims axes;
  bool keep_dims = false;
  bool last_tie = false;
  bool skip_nan = false;
  DType index_dtype = DType::kInt64;
  IndexForm index_form = IndexForm::kWithinAxes;
  int64_t coordinate_axis = 0;
  std::optional<Condition> condition;

  void ListFields(auto& fields) {
    fields.Required("op", kind);
    fields.Field("axes", axes);
    fields.Field("keep_dims", keep_dims);
    fields.Field("last_tie", last_tie);
    fields.Field("skip_nan", skip_nan);
    fields.Field("index_dtype", index_dtype);
    fields.Field("index_form", index_form);
    fields.Field("coordinate_axis", coordinate_axis);
    fields.Field("condition", condition);
  }
};

}  // namespace tensormill
