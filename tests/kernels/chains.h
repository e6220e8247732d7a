// Seeded random chains of steps, which must give the same results fused as apart.
#pragma once

#include "absl/status/status.h"
#include "tests/kernels/runner.h"

namespace tensormill::conformance {

// Describes the first chain that fails. It also fails if too few of them were fused to tell much.
// The seeds follow suite.h.
absl::Status CheckChains(Runner& runner, int chains, int64_t most_elements);

}  // namespace tensormill::conformance
