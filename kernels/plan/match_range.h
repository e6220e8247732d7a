// Turns each of the sixteen conditions into one range test, so that kernels need only that one.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/core/ops.h"
#include "kernels/core/plans.h"

namespace tensormill::plan {

absl::StatusOr<MatchRange> PlanMatch(const Condition& condition, DType dtype, bool skip_nan);

}  // namespace tensormill::plan
