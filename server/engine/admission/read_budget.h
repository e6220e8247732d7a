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
#include "server/engine/admission/load.h"
#include "server/engine/admission/options.h"

namespace tensormill {

// Thread-safe.
class ReadBudget {
 public:
  using Share = std::shared_ptr<void>;  // held until it is dropped

  ReadBudget(const AdmissionOptions& options, std::function<Load()> load)
      : options_(options), load_(std::move(load)) {}

  // A message goes at once if it fits in three quarters of the memory, beside what requests hold
  // and what is being read. Otherwise it blocks, until it does fit, or until it is the first in
  // line, little else is being read, and the engine is not crowded. Fails once `still_wanted` does,
  // or at once if too many wait.
  absl::StatusOr<Share> Acquire(int64_t bytes, absl::FunctionRef<absl::Status()> still_wanted);
  // Looks at the load again.
  void Reconsider();

  size_t waiting() const;

 private:
  bool MayRead(int64_t bytes, bool is_first) const TM_REQUIRES(mutex_);

  const AdmissionOptions& options_;
  const std::function<Load()> load_;
  mutable Mutex mutex_;
  std::list<CondVar> waiting_ TM_GUARDED_BY(mutex_);
  int64_t reading_bytes_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill
