// The thread that keeps one of a network's workers, and gives it the scheduler's batches.
//
// When a run fails, calls that were joined are tried again alone, and an AUTO call that was on the
// GPU is tried on the CPU. A call whose worker died on the CPU gets one more try, and so does one
// that ran out of memory in a further copy, or in a worker that earlier calls had grown.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "server/networks/repository.h"
#include "server/networks/scheduler.h"
#include "server/networks/shared.h"
#include "server/networks/worker_process.h"

namespace tensormill::networks {

class Runner {
 public:
  // Gets each worker's reply to its Load, or why there is none, and may refuse it.
  using Loaded = std::function<absl::Status(const absl::StatusOr<wire::Reply>&)>;

  // All of these outlive it. The scheduler must be closed before it is destroyed.
  Runner(Shared& shared, const Source& source, BatchScheduler& scheduler, CpuSlots::Share& cpu,
         int number, Loaded loaded);

  const std::string& device() const { return device_; }
  bool is_up() const { return scheduler_.is_up(number_); }
  int64_t memory_bytes() const { return memory_bytes_; }

 private:
  void Serve();
  absl::StatusOr<wire::Reply> StartWorker();
  void Load();
  void Run();
  absl::StatusOr<wire::Reply> AskToRun(const wire::Run& run, Batch& batch);
  void HandleError(const wire::Run& run, const wire::Reply& reply, Batch batch);
  void Answer(Batch batch, const wire::Reply& reply, Clock::time_point start);
  void FailOrRetry(Batch batch, const absl::Status& cause, bool may_retry);
  // Replaces the worker. `batch` is what it was running.
  void Lose(const absl::Status& cause, const char* reason, Batch batch = {});
  absl::Status Named(const absl::Status& status) const;
  bool on_gpu() const { return number_ == kGpuWorker; }
  bool closing() const { return shared_.closing || scheduler_.closing(); }

  Shared& shared_;
  const Source& source_;
  BatchScheduler& scheduler_;
  CpuSlots::Share& cpu_;
  const int number_;
  const Loaded loaded_;
  const std::string device_;
  prometheus::Histogram& durations_;
  prometheus::Histogram& batch_sizes_;
  std::map<std::string, prometheus::Counter*> restarts_;  // by reason
  std::atomic<int64_t> memory_bytes_ = 0;

  std::unique_ptr<WorkerProcess> worker_;
  bool has_loaded_ = false;
  size_t output_count_ = 0;
  std::set<size_t> good_forms_;  // hashes of the inputs' types in this worker's runs that succeeded
  int errors_in_a_row_ = 0;
  std::jthread thread_;
};

}  // namespace tensormill::networks
