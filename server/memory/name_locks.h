// Readers-writer locks on names that never block a thread. A request queues for all of its names
// in one step, so requests that share a name go in the order they came, and none can deadlock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/mutex.h"

namespace tensormill {

// Thread-safe.
class NameLocks {
 public:
  struct Waiting {
    std::function<void()> wake;       // called once: with the names held, unless it has given up
    std::function<bool()> abandoned;  // once true, stays true
  };

  // Must stay in place from Acquire until Release.
  class Claim {
   public:
    void Add(const std::string& name, bool write) { writes_by_name_[name] |= write; }
    bool empty() const { return writes_by_name_.empty(); }
    bool writes() const {
      return std::ranges::any_of(writes_by_name_, [](const auto& entry) { return entry.second; });
    }

   private:
    friend class NameLocks;

    std::map<std::string, bool> writes_by_name_;
    uint64_t ticket_ = 0;
    int missing_ = 0;
    Waiting waiting_;
  };

  enum class State : uint8_t { kHeld, kWaiting, kRefused };

  explicit NameLocks(size_t max_waiting) : max_waiting_(max_waiting) {}

  // kRefused if it would have to wait and `max_waiting` others do. The claim is then not queued.
  State Acquire(Claim& claim, Waiting waiting);
  // Of a claim that was held or has been woken.
  void Release(Claim& claim);

  // Wakes the claims that have given up, without their names.
  void WakeAbandoned();
  // Blocks until the claims that now write, or wait to write, a name with this prefix have been
  // released, or until `check` fails. It holds up no later claim.
  absl::Status AwaitWriters(const std::string& prefix, absl::FunctionRef<absl::Status()> check);

 private:
  struct Waiter {
    Claim* claim;
    bool write;
    bool granted;
  };

  const size_t max_waiting_;
  Mutex mutex_;
  CondVar released_;
  uint64_t tickets_ TM_GUARDED_BY(mutex_) = 0;
  std::set<Claim*> waiting_ TM_GUARDED_BY(mutex_);
  std::map<std::string, std::list<Waiter>> queues_ TM_GUARDED_BY(mutex_);  // holders come first
};

}  // namespace tensormill
