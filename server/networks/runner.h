// The thread that keeps a network's worker on one device, and gives it the scheduler's batches.
//
// When a run fails, calls that were joined are tried again alone, and an AUTO call that was on the
// GPU is tried on the CPU. A call whose worker died on the CPU gets one more try.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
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
  Runner(Shared& shared, const Source& source, BatchScheduler& scheduler, Side side, Loaded loaded);

  const std::string& device() const { return device_; }
  int64_t memory_bytes() const { return memory_bytes_; }

 private:
  void Serve();
  absl::StatusOr<wire::Reply> StartWorker();
  void Load();
  void Run();
  absl::StatusOr<wire::Reply> AskToRun(const wire::Run& run, Batch& batch);
  void Answer(Batch batch, const wire::Reply& reply, Clock::time_point start);
  void FailOrRetry(Batch batch, const absl::Status& cause, bool worker_died);
  // Replaces the worker. `batch` is what it was running.
  void Lose(const absl::Status& cause, const char* reason, Batch batch = {});
  absl::Status Named(const absl::Status& status) const;
  CpuSlots* slots() const { return side_ == Side::kCpu ? &shared_.cpu_slots : nullptr; }

  Shared& shared_;
  const Source& source_;
  BatchScheduler& scheduler_;
  const Side side_;
  const Loaded loaded_;
  const std::string device_;
  prometheus::Histogram& durations_;
  prometheus::Histogram& batch_sizes_;
  std::map<std::string, prometheus::Counter*> restarts_;  // by reason
  std::atomic<int64_t> memory_bytes_ = 0;

  std::unique_ptr<WorkerProcess> worker_;
  size_t output_count_ = 0;
  int errors_in_a_row_ = 0;
  std::jthread thread_;
};

}  // namespace tensormill::networks
