#include "kernels/core/status_macros.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const SoftmaxOp& /*op*/, Inputs /*inputs*/, Builder& /*builder*/) {
  return Invalid("this op is not built yet");
}

}  // namespace tensormill::plan
