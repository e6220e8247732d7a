// The server's handle on one worker: it starts it, watches it while it works, and ends it.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "network_worker.pb.h"
#include "server/memory/file.h"
#include "server/networks/budgets.h"
#include "server/networks/options.h"

namespace tensormill::networks {

// A worker dies with the thread that started it, so one thread does all of this.
//
// An error means that the worker is of no more use. It is UNAVAILABLE if it died,
// DEADLINE_EXCEEDED if it hung, and RESOURCE_EXHAUSTED if it had to give up its memory.
class WorkerProcess {
 public:
  enum class Interest : uint8_t {
    kWanted,
    kUnwanted,  // the run is asked to stop, and its reply is still awaited
    kClosing,   // the wait ends at once
  };

  // `cpu` is null for a worker that hardly uses the CPU.
  WorkerProcess(const Options& options, CpuSlots::Share* cpu, MemoryBudget& memory,
                MemoryBudget::Need need);
  WorkerProcess(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Once. `label` shows in a list of processes.
  absl::Status Start(const File& model, const std::string& label);
  // The time for which the worker is suspended does not count for `seconds`.
  absl::StatusOr<wire::Reply> Ask(const google::protobuf::MessageLite& message, double seconds,
                                  absl::FunctionRef<Interest()> interest);
  // For a worker that is idle.
  absl::Status Check();

  std::span<std::byte> buffer() const { return buffer_; }
  // A run has used this much of the buffer, which counts as the worker's memory from now on.
  void NoteBufferUse(int64_t bytes) { used_buffer_bytes_ = std::max(used_buffer_bytes_, bytes); }

  MemoryBudget::Account& memory() { return memory_; }
  pid_t pid() const { return pid_; }

 private:
  absl::Status AwaitReply(double seconds, absl::FunctionRef<Interest()> interest);
  absl::Status CheckMemory();
  // Says how it ended.
  absl::Status End();

  const Options& options_;
  CpuSlots::Share* const cpu_;
  MemoryBudget& budget_;
  MemoryBudget::Account memory_;
  pid_t pid_ = 0;
  File socket_{-1};
  File statm_{-1};
  std::span<std::byte> buffer_;
  int64_t used_buffer_bytes_ = 0;
};

}  // namespace tensormill::networks
