// Between the messages of tensormill.v1 and the engine's structs.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/network.h"
#include "server/engine/request.h"
#include "server/service/wire.h"
#include "tensormill/v1/ops.pb.h"
#include "tensormill/v1/tensor.pb.h"

namespace tensormill::service {

// These two need values that have passed CheckKnown.
std::optional<DType> FromProto(v1::Tensor::DType dtype);
Scalar FromProto(const v1::Scalar& scalar);
v1::Tensor::DType ToProto(DType dtype);

// An error names step `index` and its op.
absl::StatusOr<Step> FromProto(const v1::Step& step, int index);
// If the step is a Model, gives it its network. The error is the same as above.
absl::Status FindNetwork(const Networks& networks, Step& step, int index);

// Gives the bytes that a tensor's `raw` field stands for.
using RawResolver = absl::FunctionRef<absl::StatusOr<InlineData>(const std::string& raw)>;
// Plain numbers, which are `values` or a `fill` with no dtype, take `implied` if that is set.
absl::StatusOr<Input> FromProto(const v1::Tensor& tensor, RawResolver resolve, BufferPool& pool,
                                std::optional<DType> implied = {});
absl::StatusOr<Output> FromProto(const v1::Output& output);

// The number of the list in v1::Values that belongs to the dtype.
int ValuesField(DType dtype);
// A v1::Values message, written into the output's `values_buffer`.
WireWriter EncodeValues(Result::Output& output);
void ToProto(const ResidentInfo& info, v1::ResidentInfo& message);

}  // namespace tensormill::service
