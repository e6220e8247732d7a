// Turns each of the sixteen conditions into one range test, so that kernels need only that one.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/index_reduce/kernel.h"
#include "kernels/ops/index_reduce/op.h"

namespace tensormill::plan {

absl::StatusOr<MatchRange> PlanMatch(const Condition& condition, DType dtype, bool skip_nan);

}  // namespace tensormill::plan
