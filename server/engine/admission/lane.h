// A queue of work with a fixed number of slots to run it in.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <thread>
#include <tuple>
#include <vector>

#include "kernels/core/mutex.h"
#include "server/engine/admission/options.h"

namespace tensormill {

// Thread-safe. The highest priority runs first, then the earliest deadline, then the first come.
//
// Under overload, that order would start each piece just before its deadline and finish none. So
// one that has waited long and is unlikely to end in time gives way, if another is waiting.
class Lane {
 public:
  struct Work {
    int priority = 0;
    Deadline deadline;
    double predicted_seconds = 0;
    std::function<void()> run;  // holds a slot; skipped past the deadline, or if it gave way
    // Always called, once the slot is free, so that a reply never beats its own bookkeeping.
    std::function<void()> then;
    Clock::time_point submitted;  // set by Submit
  };

  // `options` outlives this.
  Lane(int slots, const AdmissionOptions& options);
  // Waits for all work that was submitted.
  ~Lane();

  // With `may_run_here`, work that finds a free slot runs before this returns, which spares it the
  // wait for a sleeping thread.
  void Submit(Work work, bool may_run_here);

  // Ends the waiting work that is cancelled or past its deadline.
  void DropAbandoned();

  int slots() const { return slots_; }
  bool full() const;
  // Predicted, of the work that waits or runs.
  double backlog_seconds() const;

 private:
  using Rank = std::tuple<int64_t, Clock::time_point>;

  void Serve();
  // Takes a slot, and says whether the work is to run in it.
  bool Begin(const Work& work) TM_REQUIRES(mutex_);
  void RunInSlot(const Work& work, bool runs) TM_EXCLUDES(mutex_);
  bool GivesWay(const Work& work, Clock::time_point now) const TM_REQUIRES(mutex_);
  void Retire(const Work& work) TM_REQUIRES(mutex_);

  const int slots_;
  const AdmissionOptions& options_;
  mutable Mutex mutex_;
  CondVar changed_;
  std::multimap<Rank, Work> waiting_ TM_GUARDED_BY(mutex_);
  int running_ TM_GUARDED_BY(mutex_) = 0;
  double backlog_seconds_ TM_GUARDED_BY(mutex_) = 0;
  double slowness_ TM_GUARDED_BY(mutex_) = 1;  // recent work's time over its prediction
  bool closing_ TM_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tensormill
