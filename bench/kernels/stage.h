// One workload, planned, with enough copies of its tensors that no run finds them in a cache.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/kernels/peers.h"
#include "kernels/core/backend.h"
#include "kernels/cpu/pool.h"
#include "kernels/plan/program.h"
#include "tests/reference/case.h"

namespace tensormill::bench {

// Memory that every stage uses in turn.
class Arena {
 public:
  explicit Arena(int64_t rotated_bytes) : rotated_bytes_(rotated_bytes) {}

  int64_t rotated_bytes() const { return rotated_bytes_; }
  // Aligned to a page, and already faulted in. Earlier results become invalid.
  char* Take(int64_t bytes);

 private:
  int64_t rotated_bytes_;
  std::vector<char> memory_;
};

class Stage {
 public:
  static absl::StatusOr<std::unique_ptr<Stage>> For(const Workload& workload, Backend& backend,
                                                    Arena& arena);

  Call TensormillCall();
  // A copy that moves as many bytes as the inputs and outputs hold.
  Call FloorCall(cpu::Pool& pool);

  // Makes one call on the next copy of the tensors.
  double SecondsOf(const Call& call);
  // Compares a call's outputs with the reference's.
  absl::Status Check(const Call& call);

  // Of the last kernel that TensormillCall ran.
  const char* kernel_name() const { return kernel_names_.back(); }

 private:
  Stage(reference::Case test, Program program, Backend& backend, Arena& arena);

  reference::Case case_;
  Program program_;
  Backend& backend_;
  std::optional<absl::StatusOr<reference::Judge>> judge_;
  std::vector<const char*> kernel_names_;
  int64_t floor_bytes_ = 0;
  void* workspace_;
  std::vector<std::vector<char*>> copies_;  // the inputs, then the outputs, then room for the floor
  size_t next_copy_ = 0;
};

}  // namespace tensormill::bench
