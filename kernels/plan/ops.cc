#include "kernels/plan/ops.h"

#include "kernels/core/status_macros.h"

namespace tensormill::plan {

std::optional<DType> CommonType(DType a, DType b) {
  for (const DType t :
       {a, b, DType::kInt16, DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64}) {
    if (HoldsExactly(t, a) && HoldsExactly(t, b) && IsFloat(t) == (IsFloat(a) || IsFloat(b))) {
      return t;
    }
  }
  return std::nullopt;
}

absl::Status ExpectInputs(Inputs inputs, size_t count, const char* names) {
  if (inputs.size() == count) return absl::OkStatus();
  return Invalid("got ", inputs.size(), inputs.size() == 1 ? " input" : " inputs", ", expected ",
                 count, " (", names, ")");
}

absl::Status CheckIndexType(DType dtype, int64_t largest) {
  if (IsInteger(dtype) && (largest < 0 || static_cast<uint64_t>(largest) <= IntegerMax(dtype))) {
    return absl::OkStatus();
  }
  return Invalid("index_dtype is ", DTypeName(dtype), ", expected an integer type that holds ",
                 largest);
}

}  // namespace tensormill::plan
