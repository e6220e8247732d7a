// One planner for each op. It checks the op against its inputs, works out the outputs' types and
// adds the kernels that compute them. Errors are INVALID_ARGUMENT; the caller names the step.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/core/ops.h"
#include "kernels/plan/builder.h"

namespace tensormill::plan {

using Inputs = std::span<const Value>;

absl::StatusOr<Values> Plan(const ReduceOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const IndexReduceOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const TopKOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const ScatterOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const GatherOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const ReorderOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const MapOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const ImageOp& op, Inputs inputs, Builder& builder);
absl::StatusOr<Values> Plan(const NmsOp& op, Inputs inputs, Builder& builder);

// The float type that arithmetic on integers of this type gives by default.
inline DType FloatFor(DType integer) {
  return HoldsExactly(DType::kFloat32, integer) ? DType::kFloat32 : DType::kFloat64;
}

// `names` lists the inputs for the error.
absl::Status ExpectInputs(Inputs inputs, size_t count, const char* names);

// Refuses an index output type that is no integer or cannot hold `largest`.
absl::Status CheckIndexType(DType dtype, int64_t largest);

}  // namespace tensormill::plan
