// Decides which of a network's workers runs each call, when, and with which others. It starts
// no process and reads no tensor.
//
// - A call goes to the GPU's worker while that is up, and otherwise to the CPU's, unless its
//   placement says which. The highest priority goes first, then the earliest deadline.
// - A worker that is free takes the first call at once, and with it those already waiting that can
//   join it. So a lone call never waits for a batch.
// - A lost worker is replaced at once, and then after waits that double. Calls wait for a
//   replacement that is due soon, and otherwise fail.
// - The CPU's first worker is only kept while the GPU's is not up, or calls ask for it. Each
// further
//   one is started when calls wait although those before it are busy, and there is memory for it.
// - Under overload, a call that has waited long and is unlikely to end in time gives way to others.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/core/mutex.h"
#include "server/networks/batch.h"
#include "server/networks/options.h"

namespace tensormill::networks {

// Workers are known by number. The CPU has all from kFirstCpuWorker on, one for each of its slots.
inline constexpr int kGpuWorker = 0;
inline constexpr int kFirstCpuWorker = 1;

// Thread-safe. Each worker has one thread that asks for its next task.
class BatchScheduler {
 public:
  enum class Task : uint8_t { kLoad, kRun, kCheck, kRetire, kClose };

  // `options` outlives this.
  BatchScheduler(const Options& options, std::string name)
      : options_(options), name_(std::move(name)), workers_(kFirstCpuWorker + options.cpu_slots) {}

  void Submit(WaitingCall call);
  // For calls that have been tried. They keep their place, and the queue's limit does not apply.
  void Resubmit(Batch calls);
  void DropAbandoned();
  // Refuses the calls that wait, and all later ones.
  void Close();

  // Blocks. kCheck is given now and then while there is nothing to do.
  Task Next(int worker, absl::FunctionRef<bool()> has_memory_for_another);
  // After kRun. It is empty if the calls have gone since.
  Batch Take(int worker);
  // Before the run's calls are answered.
  void NoteRunTime(int worker, double seconds);
  void MarkUp(int worker);
  void MarkLost(int worker, const absl::Status& cause);

  // Blocks until some worker has been up. False if this was closed first.
  bool AwaitFirstWorker();

  bool is_up(int worker) const;
  bool has_calls(int worker) const;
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
    bool busy = false;
    double run_seconds = 0;  // of recent runs
    double backoff_seconds = 0;
    Clock::time_point start_at;
    Clock::time_point up_since;
    Clock::time_point last_needed;
  };

  void Enqueue(WaitingCall call) TM_REQUIRES(mutex_);
  bool IsUp(int worker) const TM_REQUIRES(mutex_) {
    return workers_[worker].state == Worker::State::kUp;
  }
  bool IsAnyCpuWorkerUp() const TM_REQUIRES(mutex_);
  bool GoesToGpu(const WaitingCall& waiting) const TM_REQUIRES(mutex_);
  bool HasCalls(int worker) const TM_REQUIRES(mutex_);
  absl::Status Refusal(const WaitingCall& waiting) const TM_REQUIRES(mutex_);

  const Options& options_;
  const std::string name_;
  mutable Mutex mutex_;
  CondVar changed_;
  std::multimap<Rank, WaitingCall> waiting_ TM_GUARDED_BY(mutex_);
  std::vector<Worker> workers_ TM_GUARDED_BY(mutex_);
  int64_t max_batch_ TM_GUARDED_BY(mutex_) = 0;
  bool has_been_up_ TM_GUARDED_BY(mutex_) = false;
  bool closing_ TM_GUARDED_BY(mutex_) = false;
};

// Answers a call that has not been answered yet with an error.
void Fail(WaitingCall& waiting, absl::Status status);

}  // namespace tensormill::networks
