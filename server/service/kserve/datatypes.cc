#include "server/service/kserve/datatypes.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::service::kserve {
namespace {

struct Names {
  DType dtype;
  const char* datatype;
  inference::DataType config;
  int64_t onnx;
};

constexpr std::array<Names, kDTypeCount> kNames = {{
    {DType::kBool, "BOOL", inference::TYPE_BOOL, 9},
    {DType::kInt8, "INT8", inference::TYPE_INT8, 3},
    {DType::kInt16, "INT16", inference::TYPE_INT16, 5},
    {DType::kInt32, "INT32", inference::TYPE_INT32, 6},
    {DType::kInt64, "INT64", inference::TYPE_INT64, 7},
    {DType::kUInt8, "UINT8", inference::TYPE_UINT8, 2},
    {DType::kUInt16, "UINT16", inference::TYPE_UINT16, 4},
    {DType::kUInt32, "UINT32", inference::TYPE_UINT32, 12},
    {DType::kUInt64, "UINT64", inference::TYPE_UINT64, 13},
    {DType::kFloat16, "FP16", inference::TYPE_FP16, 10},
    {DType::kBFloat16, "BF16", inference::TYPE_BF16, 16},
    {DType::kFloat32, "FP32", inference::TYPE_FP32, 1},
    {DType::kFloat64, "FP64", inference::TYPE_FP64, 11},
}};
static_assert(kNames.back().datatype != nullptr, "a dtype has no names");

constexpr const char* kUnsupported =
    ", which is not supported: there are no strings, complex numbers, float8 or types under 8 bits";

}  // namespace

const char* DatatypeName(DType dtype) {
  return std::ranges::find(kNames, dtype, &Names::dtype)->datatype;
}

inference::DataType ConfigType(DType dtype) {
  return std::ranges::find(kNames, dtype, &Names::dtype)->config;
}

absl::StatusOr<DType> FromDatatypeName(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name, &Names::datatype);
  if (found != kNames.end()) return found->dtype;
  for (const char* start : {"BYTES", "STRING", "COMPLEX", "FP8", "FLOAT8", "FP4", "FLOAT4", "INT4",
                            "UINT4", "INT2", "UINT2"}) {
    if (!absl::StartsWith(name, start)) continue;
    return absl::UnimplementedError(absl::StrCat("datatype is ", Quoted(name), kUnsupported));
  }
  const auto add_name = [](std::string* out, const Names& names) { *out += names.datatype; };
  return Invalid("datatype is ", Quoted(name), ", expected one of ",
                 absl::StrJoin(kNames, ", ", add_name));
}

absl::StatusOr<DType> FromOnnxType(int64_t number, const char* attribute) {
  const auto* found = std::ranges::find(kNames, number, &Names::onnx);
  if (found != kNames.end()) return found->dtype;
  constexpr int64_t kOnnxTypeBound = 64;  // ONNX adds a few narrow types every year
  if (number > 0 && number < kOnnxTypeBound) {
    return absl::UnimplementedError(
        absl::StrCat("parameter ", attribute, " is ONNX's type ", number, kUnsupported));
  }
  return Invalid("parameter ", attribute, " is ", number,
                 ", expected the number of an ONNX type, such as 1 for FLOAT");
}

}  // namespace tensormill::service::kserve
