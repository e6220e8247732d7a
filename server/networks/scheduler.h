// Decides which of a network's two workers runs each call, when, and with which others. It starts
// no process and reads no tensor.
//
// - A call goes to the GPU's worker while that is up, and otherwise to the CPU's, unless its
//   placement says which. The highest priority goes first, then the earliest deadline.
// - A worker that is free takes the first call at once, and with it those already waiting that can
//   join it. So a lone call never waits for a batch.
// - A lost worker is replaced at once, and then after waits that double. Calls wait for a
//   replacement that is due soon, and otherwise fail.
// - The CPU's worker is only kept while the GPU's is not up, or calls ask for it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "kernels/core/mutex.h"
#include "server/networks/batch.h"
#include "server/networks/options.h"

namespace tensormill::networks {

enum class Side : uint8_t { kCpu, kGpu };

// Thread-safe. Each side has one thread that asks for its next task.
class BatchScheduler {
 public:
  enum class Task : uint8_t { kLoad, kRun, kCheck, kRetire, kClose };

  // `options` outlives this.
  BatchScheduler(const Options& options, std::string name)
      : options_(options), name_(std::move(name)) {}

  void Submit(WaitingCall call);
  // For calls that have been tried. They keep their place, and the queue's limit does not apply.
  void Resubmit(Batch calls);
  void DropAbandoned();
  // No call may be waiting.
  void Close();

  // Blocks. kCheck is given now and then while there is nothing to do.
  Task Next(Side side);
  // After kRun. It is empty if the calls have gone since.
  Batch Take(Side side);
  void MarkUp(Side side);
  void MarkLost(Side side, const absl::Status& cause);

  bool is_up(Side side) const;
  bool has_calls(Side side) const;
  bool closing() const;
  NetworkState state() const;
  void set_max_batch(int64_t rows);

 private:
  using Rank = std::tuple<int64_t, Clock::time_point, Clock::time_point>;

  struct Worker {
    enum class State : uint8_t { kAbsent, kLoading, kUp };

    State state = State::kAbsent;
    absl::Status failure;  // of the last one, until another is up
    bool failed_to_load = false;
    double backoff_seconds = 0;
    Clock::time_point start_at;
    Clock::time_point up_since;
    Clock::time_point last_needed;
  };

  Worker& worker(Side side) TM_REQUIRES(mutex_) { return workers_[static_cast<int>(side)]; }
  const Worker& worker(Side side) const TM_REQUIRES(mutex_) {
    return workers_[static_cast<int>(side)];
  }
  void Enqueue(WaitingCall call) TM_REQUIRES(mutex_);
  Side SideFor(const WaitingCall& waiting) const TM_REQUIRES(mutex_);
  bool HasCalls(Side side) const TM_REQUIRES(mutex_);
  absl::Status Refusal(const WaitingCall& waiting) const TM_REQUIRES(mutex_);

  const Options& options_;
  const std::string name_;
  mutable Mutex mutex_;
  CondVar changed_;
  std::multimap<Rank, WaitingCall> waiting_ TM_GUARDED_BY(mutex_);
  std::array<Worker, 2> workers_ TM_GUARDED_BY(mutex_);
  int64_t max_batch_ TM_GUARDED_BY(mutex_) = 0;
  bool closing_ TM_GUARDED_BY(mutex_) = false;
};

// Answers a call that has not been answered yet with an error.
void Fail(WaitingCall& waiting, absl::Status status);

}  // namespace tensormill::networks
