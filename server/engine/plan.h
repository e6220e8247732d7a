// A request's steps, planned for its tensors' types and strides. A plan holds no tensor's address,
// so it never changes, and all requests of one form share it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/plan/program.h"
#include "server/engine/lru_cache.h"
#include "server/engine/request.h"
#include "server/engine/split.h"
#include "server/engine/stage.h"

namespace tensormill {

// All that a plan depends on, beside the steps.
struct Signature {
  // An output that goes to a view with gaps.
  struct StridedOutput {
    int output;
    Dims strides;
  };

  absl::InlinedVector<ProgramInput, 2> inputs;
  absl::InlinedVector<ProgramOutput, 2> outputs;
  std::vector<StridedOutput> strided_outputs;
  AtNetwork at_network = AtNetwork::kStop;
};

struct Plan {
  // A run's table of buffers starts as a copy of `program.buffers`. After those comes one for the
  // view of each strided output.
  Program program;
  Stages stages;  // in the order that they run
  // For a GPU in place of those, if some kernel is the host's alone.
  std::optional<Split> split;

  const Stages& StagesFor(bool gpu) const { return gpu && split ? split->stages : stages; }
  bool updates_in_place() const { return program.commit_kernel < std::ssize(program.kernels); }
};

// Thread-safe.
class PlanCache {
 public:
  explicit PlanCache(int64_t limit_bytes) : plans_(limit_bytes) {}

  // Errors are INVALID_ARGUMENT, and are not kept.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(const Steps& steps, const Signature& signature);

  int64_t plans_made() const { return plans_made_; }

 private:
  LruCache<std::shared_ptr<const Plan>> plans_;
  std::atomic<int64_t> plans_made_ = 0;
};

}  // namespace tensormill
