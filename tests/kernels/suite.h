// What the conformance tests of all back ends share. The environment steers them:
//
//   TENSORMILL_TEST_SEED    the first seed of the random families; by default 1
//   TENSORMILL_TEST_ROUNDS  how many seeds to run, counting up; by default 1
//   TENSORMILL_TEST_CASE    runs only the case with this id, which a failure prints
//   TENSORMILL_TEST_HUGE=1  also runs the tensors past 2^31 elements, in about 10 GiB
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tests/kernels/trial.h"
#include "tests/reference/cases/families.h"

namespace tensormill::conformance {

std::vector<reference::Family> AllFamilies();

// Why the family is not to be run, if it is not.
std::optional<std::string> ReasonToSkip(const reference::Family& family);

// Calls `check` on each case, and describes the first few that fail. If the process crashes
// meanwhile, it prints the case on its way out.
absl::Status CheckFamily(const reference::Family& family,
                         const std::function<absl::Status(Trial&)>& check);

// Runs the listed cases and a sample of the random ones from `threads` threads at once, each in its
// own order and with a runner of its own.
absl::Status CheckConcurrently(int threads, const std::function<Runner(int thread)>& make_runner);

}  // namespace tensormill::conformance
