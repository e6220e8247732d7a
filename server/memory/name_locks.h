// Readers-writer locks on names that never block a thread. A request queues for all of its names
// in one step, so requests that share a name go in the order they came, and none can deadlock.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>

namespace tensormill {

// Thread-safe.
class NameLocks {
 public:
  // Must stay in place from Acquire until Release.
  class Claim {
   public:
    void Add(const std::string& name, bool write) { writes_by_name_[name] |= write; }
    bool empty() const { return writes_by_name_.empty(); }

   private:
    friend class NameLocks;

    std::map<std::string, bool> writes_by_name_;
    int missing_ = 0;
    std::function<void()> on_granted_;
  };

  // True if the claim holds its names now. Otherwise a later Release calls `on_granted`.
  bool Acquire(Claim& claim, std::function<void()> on_granted);
  // Of a claim that holds its names.
  void Release(Claim& claim);

 private:
  struct Waiter {
    Claim* claim;
    bool write;
    bool granted;
  };

  std::mutex mutex_;
  std::map<std::string, std::list<Waiter>> queues_;  // guarded by mutex_; holders come first
};

}  // namespace tensormill
