// The protocol's values for the enums that every call converts. Those of ops are paired by name.
#pragma once

#include "client/cpp/request.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::client::internal {

// What a number that is outside its enum becomes, so that the server refuses it.
inline constexpr int kNoSuchValue = -1;

// clang-format off
constexpr v1::Tensor::DType ToWire(DType value) {
  switch (value) {
    case DType::kBool: return v1::Tensor::BOOL;
    case DType::kInt8: return v1::Tensor::INT8;
    case DType::kInt16: return v1::Tensor::INT16;
    case DType::kInt32: return v1::Tensor::INT32;
    case DType::kInt64: return v1::Tensor::INT64;
    case DType::kUInt8: return v1::Tensor::UINT8;
    case DType::kUInt16: return v1::Tensor::UINT16;
    case DType::kUInt32: return v1::Tensor::UINT32;
    case DType::kUInt64: return v1::Tensor::UINT64;
    case DType::kFloat16: return v1::Tensor::FLOAT16;
    case DType::kBFloat16: return v1::Tensor::BFLOAT16;
    case DType::kFloat32: return v1::Tensor::FLOAT32;
    case DType::kFloat64: return v1::Tensor::FLOAT64;
  }
  return v1::Tensor::DType(kNoSuchValue);
}

constexpr v1::RunRequest::Placement ToWire(Placement value) {
  switch (value) {
    case Placement::kAuto: return v1::RunRequest::AUTO;
    case Placement::kCpu: return v1::RunRequest::CPU;
    case Placement::kGpu: return v1::RunRequest::GPU;
  }
  return v1::RunRequest::Placement(kNoSuchValue);
}

constexpr v1::ResidentDestination::Location ToWire(ToResident::Location value) {
  switch (value) {
    case ToResident::Location::kDefault: return v1::ResidentDestination::DEFAULT;
    case ToResident::Location::kHost: return v1::ResidentDestination::HOST;
    case ToResident::Location::kGpu: return v1::ResidentDestination::GPU;
  }
  return v1::ResidentDestination::Location(kNoSuchValue);
}
// clang-format on

}  // namespace tensormill::client::internal
