// KServe's and ONNX's names for element types.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "kernels/core/dtype.h"

namespace tensormill::service::kserve {

// A tensor of strings, which no dtype stands for.
inline constexpr const char* kBytesDatatype = "BYTES";

const char* DatatypeName(DType dtype);
inference::DataType ConfigType(DType dtype);

// Both are UNIMPLEMENTED for a type that exists elsewhere, and INVALID_ARGUMENT for nonsense.
absl::StatusOr<DType> FromDatatypeName(const std::string& name);
// From a value of ONNX's TensorProto.DataType, in the attribute called `attribute`.
absl::StatusOr<DType> FromOnnxType(int64_t number, const char* attribute);

}  // namespace tensormill::service::kserve
