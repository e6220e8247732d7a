// Admits large messages whose size is known before they are read, on threads that can wait.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/engine/admission/options.h"

namespace tensormill {

// Thread-safe. Messages go in the order they came.
class ReadBudget {
 public:
  using Share = std::shared_ptr<void>;  // held until it is dropped

  ReadBudget(const AdmissionOptions& options, std::function<bool()> has_memory)
      : options_(options), has_memory_(std::move(has_memory)) {}

  // Blocks until `has_memory` and the message fits beside those being read, or is the only one.
  // Fails once `still_wanted` does, or at once if too many wait.
  absl::StatusOr<Share> Acquire(int64_t bytes, absl::FunctionRef<absl::Status()> still_wanted);
  // Asks `has_memory` again.
  void Reconsider();

  size_t waiting() const;

 private:
  const AdmissionOptions& options_;
  const std::function<bool()> has_memory_;
  mutable Mutex mutex_;
  std::list<CondVar> waiting_ TM_GUARDED_BY(mutex_);
  int64_t reading_bytes_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill
