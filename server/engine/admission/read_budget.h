// Admits large messages whose size is known before they are read.
#pragma once

#include <atomic>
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

  // A place in line, until it is destroyed.
  class Ticket {
   public:
    Ticket(ReadBudget& budget, std::list<std::function<void()>>::iterator place, int64_t bytes)
        : budget_(budget), place_(place), bytes_(bytes) {}
    Ticket(const Ticket&) = delete;
    ~Ticket();

    // Null unless the message may be read now. It may if it fits in three quarters of the memory,
    // beside what requests hold and what is being read. It also may if it is the first in line,
    // little else is being read, and the engine is not crowded.
    Share TryAcquire();

   private:
    ReadBudget& budget_;
    const std::list<std::function<void()>>::iterator place_;
    const int64_t bytes_;
  };

  ReadBudget(const AdmissionOptions& options, std::function<Load()> load)
      : options_(options), load_(std::move(load)) {}

  // Fails if too many wait. `wake` is called, under a lock, when trying again is likely to help.
  // The holder tries now and then besides.
  absl::StatusOr<std::unique_ptr<Ticket>> Join(int64_t bytes, std::function<void()> wake);
  // Joins, and blocks until it has its share or `still_wanted` fails.
  absl::StatusOr<Share> Acquire(int64_t bytes, absl::FunctionRef<absl::Status()> still_wanted);
  // The share's `bytes` have been taken from the pool, and so must not count twice.
  Share MarkAllocated(Share share, int64_t bytes);
  // Looks at the load again.
  void Reconsider();

  size_t waiting() const;

 private:
  bool MayRead(int64_t bytes, bool is_first) const TM_REQUIRES(mutex_);

  const AdmissionOptions& options_;
  const std::function<Load()> load_;
  mutable Mutex mutex_;
  std::list<std::function<void()>> waiting_ TM_GUARDED_BY(mutex_);
  int64_t reading_bytes_ TM_GUARDED_BY(mutex_) = 0;
  std::atomic<int64_t> allocated_bytes_ = 0;  // of those
};

}  // namespace tensormill
