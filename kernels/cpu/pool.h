// The threads that help callers with their work.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/core/mutex.h"

namespace tensormill::cpu {

// A caller works through its own tasks and is joined by whichever workers are free, so it waits
// only for its own tasks that others have begun. Workers share themselves out evenly among callers.
class Pool {
 public:
  // Returns whether to go on.
  using Task = absl::FunctionRef<bool(int64_t index)>;

  // `threads` counts the caller, so one fewer are started.
  explicit Pool(int threads);
  ~Pool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs `task` once for each index in [0, count), in no fixed order, and returns when none is
  // running. Once one has returned false, those not yet begun are dropped. Any number of threads
  // may call this at once.
  void Run(int64_t count, Task task) TM_EXCLUDES(mutex_);

 private:
  struct Batch;

  // It is held for moments, so sleeping on it would cost a worker far more than waiting for it.
  void SpinThenLock() TM_ANNOTATION(acquire_capability(mutex_));
  void Work() TM_EXCLUDES(mutex_);
  Batch* Neediest() const TM_REQUIRES(mutex_);

  Mutex mutex_;
  CondVar work_arrived_;
  CondVar helpers_left_;
  Batch* batches_ TM_GUARDED_BY(mutex_) = nullptr;  // a list through callers' stacks
  bool closing_ TM_GUARDED_BY(mutex_) = false;
  // Rises, under mutex_, whenever workers should look at the list again.
  alignas(64) std::atomic<uint64_t> news_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace tensormill::cpu
