// What each kernels/ops/NAME/plan.cc defines, and the checks that they share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/core/ops.h"
#include "kernels/plan/builder.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/probe.h"

namespace tensormill::plan {

using Inputs = std::span<const Value>;

// Checks an op against its inputs, works out the outputs' types and adds the kernels that compute
// them. Errors are INVALID_ARGUMENT; the caller names the step.
#define TM_DECLARE(Name, name) \
  absl::StatusOr<Values> Plan(const Name##Op& op, Inputs inputs, Builder& builder);
TM_FOR_EACH_OP(TM_DECLARE)
#undef TM_DECLARE

template <typename KernelPlan>
struct Tag {};

// What stands behind cost.h and probe.h, for each kernel.
#define TM_DECLARE(Name, name)                               \
  Cost CostOf(const Name##Plan& plan, const Kernel& kernel); \
  std::optional<Probe> ProbeOf(Tag<Name##Plan>, int64_t bytes);
TM_FOR_EACH_KERNEL(TM_DECLARE)
#undef TM_DECLARE

// As ForEachPart, for a fused kernel.
void ForEachFusedPart(const Kernel& kernel, PartVisitor visit);

template <int kTensors>
double Count(const Loop<kTensors>& loop) {
  return static_cast<double>(loop.Count());
}

// The float type that arithmetic on integers of this type gives by default.
inline DType FloatFor(DType integer) {
  return HoldsExactly(DType::kFloat32, integer) ? DType::kFloat32 : DType::kFloat64;
}

// The smallest type that holds both exactly, and is a float type only if one of them is.
std::optional<DType> CommonType(DType a, DType b);

// `names` lists the inputs for the error.
absl::Status ExpectInputs(Inputs inputs, size_t count, const char* names);

// Refuses an index output type that is no integer or cannot hold `largest`.
absl::Status CheckIndexType(DType dtype, int64_t largest);

}  // namespace tensormill::plan
