// One case, planned and worked out by the reference once, to be run on many back ends.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/program.h"
#include "tests/kernels/runner.h"
#include "tests/reference/case.h"

namespace tensormill::conformance {

// For one thread. Copies share their tensors.
class Trial {
 public:
  // Fails if the planner refuses the case, or the reference cannot judge it.
  static absl::StatusOr<Trial> For(reference::Case test);

  // Runs the case and judges the answer. A GPU must refuse one that needs the host.
  absl::Status RunOnce(Runner& runner);
  // Runs it again too, over other garbage, and expects the same bits. If it works in place, also
  // expects that refusing to commit leaves everything as it was.
  absl::Status RunThoroughly(Runner& runner);
  // A client may rewrite its shared memory at any time. Any result is then right, but the job must
  // end and stay inside its buffers. Passes over a case too small to be caught in mid-run.
  absl::Status RunWhileInputsChange(Runner& runner) const;

  bool NeedsHost() const;
  const reference::Case& test() const { return test_; }

 private:
  Trial(reference::Case test, reference::Judge judge, Program program);
  reference::Answer Run(Runner& runner, std::byte poison, bool may_commit = true) const;
  absl::Status Check(const reference::Answer& answer);

  reference::Case test_;
  reference::Judge judge_;
  Program program_;
  int round_ = 0;  // each lays the buffers out anew
  // The latest right answer. The same bytes again need no judging, which is slow.
  std::optional<std::vector<reference::Tensor>> accepted_;
};

}  // namespace tensormill::conformance
