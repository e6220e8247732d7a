// A job queues all its work without waiting, so the usual one waits once, at its end. It also waits
// for a staging slot, before its commit, and after each long run of kernels.
#include "kernels/gpu/run_job.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>
#include <vector>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {
namespace {

using vendor::Direction;
using vendor::Status;
using Clock = std::chrono::steady_clock;

// A launch into a full queue blocks, where no watchdog could end it.
constexpr int kMaxQueuedCalls = 32;

constexpr int64_t kSmallJobBytes = 256 << 10;

constexpr Status kInterrupted{Status::kFailed, "interrupted"};

// The seconds since `start`, which then becomes now.
double Lap(Clock::time_point& start) {
  const Clock::time_point before = std::exchange(start, Clock::now());
  return std::chrono::duration<double>(start - before).count();
}

JobReport Failure(Outcome outcome, const char* message) {
  JobReport report{.outcome = outcome};
  std::snprintf(report.message, sizeof(report.message), "%s", message);
  return report;
}

int64_t IndexCount(const Kernel& kernel) {
  if (kernel.kind != KernelKind::kLocate) return 0;
  return kernel.plan.locate.tuples.Count() * kernel.plan.locate.components;
}

class JobRun {
 public:
  JobRun(const Job& job, const JobResources& resources)
      : job_(job), resources_(resources), stream_(resources.stream), bases_(job.buffer_count) {}
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;
  ~JobRun() {
    stream_.staging().Reset();
    for (void* block : blocks_) resources_.memory.Free(block);
  }

  JobReport Run() {
    Status status = TakeMemory();
    if (status.code == Status::kOutOfMemory) return Failure(Outcome::kOutOfMemory, status.text);
    if (status.ok()) status = IsSmall() ? ExecuteSmall() : Execute();
    // Whether the device still answers tells a refused call from a fault.
    if (!status.ok() && (resources_.health.lost() || !stream_.Drain().ok())) return Lost();
    if (stream_.met_bad_index()) return ExplainBadIndex();
    if (stopped_) return {.outcome = Outcome::kStopped};
    return status.ok() ? report_ : Failure(Outcome::kLaunchFailed, status.text);
  }

 private:
  bool IsSmall() const {
    int64_t bytes = 0;
    for (int i = 0; i < job_.buffer_count; ++i) {
      if (job_.buffers[i].use != BufferUse::kUnused) bytes += job_.buffers[i].bytes;
    }
    return bytes <= kSmallJobBytes;
  }

  // Timed events would take as long as the job, so the host's clock times it: the copies count
  // for what they cost this thread, and the wait counts as compute.
  Status ExecuteSmall() {
    Clock::time_point lap = Clock::now();
    TM_GPU_TRY(TransferAll(BufferUse::kInput, Direction::kToDevice));
    report_.copy_in_seconds = Lap(lap);
    TM_GPU_TRY(LaunchAll());
    report_.compute_seconds = Lap(lap);
    TM_GPU_TRY(TransferAll(BufferUse::kOutput, Direction::kToHost));
    report_.copy_out_seconds = Lap(lap);
    TM_GPU_TRY(stream_.Drain());
    report_.compute_seconds += Lap(lap);
    TM_GPU_TRY(stream_.staging().DeliverOlderSlots());
    Deliver();
    return {};
  }

  Status Execute() {
    const bool uploads = Transfers(BufferUse::kInput);
    const bool downloads = Transfers(BufferUse::kOutput);
    if (uploads) TM_GPU_TRY(stream_.Record(Stream::kStarted));
    TM_GPU_TRY(TransferAll(BufferUse::kInput, Direction::kToDevice));
    TM_GPU_TRY(stream_.Record(Stream::kUploaded));
    TM_GPU_TRY(LaunchAll());
    TM_GPU_TRY(stream_.Record(Stream::kComputed));
    TM_GPU_TRY(TransferAll(BufferUse::kOutput, Direction::kToHost));
    if (downloads) TM_GPU_TRY(stream_.Record(Stream::kDownloaded));
    TM_GPU_TRY(stream_.staging().DeliverOlderSlots());
    TM_GPU_TRY(stream_.Await(downloads ? Stream::kDownloaded : Stream::kComputed));
    // The work is done, so a clock that cannot be read fails nothing.
    stream_.SecondsBetween(Stream::kUploaded, Stream::kComputed, report_.compute_seconds);
    if (uploads) {
      stream_.SecondsBetween(Stream::kStarted, Stream::kUploaded, report_.copy_in_seconds);
    }
    if (downloads) {
      stream_.SecondsBetween(Stream::kComputed, Stream::kDownloaded, report_.copy_out_seconds);
    }
    Deliver();
    return {};
  }

  void Deliver() {
    if (stream_.met_bad_index()) return;
    Clock::time_point lap = Clock::now();
    stream_.staging().Deliver();
    report_.copy_out_seconds += Lap(lap);
  }

  // Takes all the job's memory before anything is queued, so that a lack of it changes nothing.
  Status TakeMemory() {
    for (int i = 0; i < job_.buffer_count; ++i) {
      const Buffer& buffer = job_.buffers[i];
      if (buffer.use == BufferUse::kUnused) continue;
      if (buffer.memory == Memory::kDevice && buffer.use != BufferUse::kScratch) {
        bases_[i] = static_cast<char*>(buffer.data);
      } else {
        TM_GPU_TRY(TakeBlock(buffer.bytes, bases_[i]));
      }
    }
    int64_t workspace_bytes = 0;
    for (int k = 0; k < job_.kernel_count; ++k) {
      const Kernel& kernel = job_.kernels[k];
      Launcher rehearsal(stream_.handle(), resources_.multiprocessors);
      job_.kernel_names[k] = Launch(kernel, ResolveOperands(kernel, bases_.data()), {}, rehearsal);
      TM_GPU_TRY(rehearsal.status());
      workspace_bytes = std::max(workspace_bytes, rehearsal.workspace_bytes());
    }
    return workspace_bytes > 0 ? TakeBlock(workspace_bytes, workspace_) : Status{};
  }

  Status TakeBlock(int64_t bytes, char*& base) {
    void* block = nullptr;
    TM_GPU_TRY(resources_.memory.Allocate(bytes, block));
    base = static_cast<char*>(blocks_.emplace_back(block));
    return {};
  }

  static bool IsTransferred(const Buffer& buffer, BufferUse use) {
    return buffer.use == use && buffer.memory != Memory::kDevice && buffer.bytes > 0;
  }

  bool Transfers(BufferUse use) const {
    return std::any_of(job_.buffers, job_.buffers + job_.buffer_count,
                       [use](const Buffer& buffer) { return IsTransferred(buffer, use); });
  }

  Status TransferAll(BufferUse use, Direction direction) {
    for (int i = 0; i < job_.buffer_count; ++i) {
      if (!IsTransferred(job_.buffers[i], use)) continue;
      TM_GPU_TRY(Pace());
      TM_GPU_TRY(Transfer(job_.buffers[i], bases_[i], direction));
    }
    return {};
  }

  Status Transfer(const Buffer& buffer, char* device, Direction direction) {
    char* host = static_cast<char*>(buffer.data);
    const bool up = direction == Direction::kToDevice;
    if (buffer.memory == Memory::kRegisteredHost) {
      host_writes_queued_ |= !up;
      return vendor::Copy(stream_.handle(), direction, up ? device : host, up ? host : device,
                          buffer.bytes);
    }
    for (int64_t done = 0; done < buffer.bytes; done += Staging::kSlotBytes) {
      if (done > 0) TM_GPU_TRY(CheckStop());
      const int64_t bytes = std::min(Staging::kSlotBytes, buffer.bytes - done);
      TM_GPU_TRY(up ? stream_.staging().Upload(device + done, host + done, bytes)
                    : stream_.staging().Download(host + done, device + done, bytes));
    }
    return {};
  }

  Status LaunchAll() {
    BadIndexSink sink = stream_.bad_index_sink();
    for (int k = 0; k < job_.kernel_count; ++k) {
      const Kernel& kernel = job_.kernels[k];
      TM_GPU_TRY(k == job_.commit_kernel ? Commit() : Pace());
      Launcher launcher(stream_.handle(), resources_.multiprocessors, workspace_);
      Launch(kernel, ResolveOperands(kernel, bases_.data()), sink, launcher);
      TM_GPU_TRY(launcher.status());
      sink.indices_before += IndexCount(kernel);
    }
    return {};
  }

  Status Commit() {
    if (queued_calls_ > 0) TM_GPU_TRY(stream_.Drain());
    if (stream_.met_bad_index()) return kInterrupted;
    TM_GPU_TRY(CheckStop());
    stopped_ = job_.may_commit != nullptr && !job_.may_commit(job_.context);
    committed_ = !stopped_;
    return stopped_ ? kInterrupted : Status{};
  }

  // Comes before each kernel and each buffer's transfer.
  Status Pace() {
    if (++queued_calls_ % kMaxQueuedCalls == 0) TM_GPU_TRY(stream_.Drain());
    return CheckStop();
  }

  Status CheckStop() {
    stopped_ = !committed_ && job_.should_stop != nullptr && job_.should_stop(job_.context);
    return stopped_ ? kInterrupted : Status{};
  }

  JobReport ExplainBadIndex() {
    BadIndexRecord record{};
    if (const Status status = stream_.TakeBadIndex(record); !status.ok()) {
      resources_.health.Lose(status.text);
      return Lost();
    }
    IndexFault fault{.kernel = 0, .position = record.ordinal(), .value = record.value()};
    for (; fault.position >= IndexCount(job_.kernels[fault.kernel]); ++fault.kernel) {
      fault.position -= IndexCount(job_.kernels[fault.kernel]);
    }
    return {.outcome = Outcome::kBadIndex, .fault = fault};
  }

  JobReport Lost() const {
    JobReport report = LostReport(resources_.health);
    report.host_writes_pending = host_writes_queued_;
    return report;
  }

  const Job& job_;
  const JobResources& resources_;
  Stream& stream_;
  std::vector<char*> bases_;  // of the job's buffers, on the device
  std::vector<void*> blocks_;
  char* workspace_ = nullptr;
  int64_t queued_calls_ = 0;
  bool stopped_ = false;
  bool committed_ = false;
  bool host_writes_queued_ = false;
  JobReport report_{};
};

}  // namespace

JobReport RunJob(const Job& job, const JobResources& resources) {
  return JobRun(job, resources).Run();
}

JobReport LostReport(const Health& health) {
  return Failure(Outcome::kDeviceLost, health.cause().c_str());
}

}  // namespace tensormill::gpu
