// A queue of work with a fixed number of slots to run it in.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "server/engine/request.h"

namespace tensormill {

// Thread-safe. The highest priority runs first, then the earliest deadline, then the first come.
//
// Under overload, that order would start each piece just before its deadline and finish none. So
// one that has waited long and is unlikely to end in time gives way, if another is waiting.
class Lane {
 public:
  struct Work {
    int priority = 0;
    Patience patience;
    double predicted_seconds = 0;
    std::function<void()> run;  // holds a slot; skipped if patience has run out, or it gave way
    // Always called, once the slot is free, so that a reply never beats its own bookkeeping.
    std::function<void()> then;
    Clock::time_point submitted = Clock::now();
  };

  explicit Lane(int slots);
  // Waits for all work that was submitted.
  ~Lane();

  // With `may_run_here`, work that finds a free slot runs before this returns, which spares it the
  // wait for a sleeping thread.
  void Submit(Work work, bool may_run_here);

  // Ends the waiting work whose patience has run out.
  void DropAbandoned();

  int slots() const { return slots_; }
  size_t waiting() const;
  // Predicted, of the work that waits or runs.
  double backlog_seconds() const;

 private:
  using Rank = std::tuple<int64_t, Clock::time_point>;

  void Serve();
  // Returns with `lock` released.
  void RunInSlot(const Work& work, std::unique_lock<std::mutex>& lock);
  bool GivesWay(const Work& work) const;
  void Retire(const Work& work);

  const int slots_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Rank, Work> waiting_;  // guarded by mutex_, as are the next four
  int running_ = 0;
  double backlog_seconds_ = 0;
  double slowness_ = 1;  // recent work's time over its prediction
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tensormill
