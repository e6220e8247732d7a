// A job queues all its work without waiting, so the usual one waits once, at its end. It also waits
// for a staging slot, before its commit, and when it is far ahead of the device.
#include "kernels/gpu/run_job.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>
#include <vector>

#include "kernels/gpu/pieces.h"
#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {
namespace {

using vendor::Direction;
using vendor::Status;
using Clock = std::chrono::steady_clock;

// A launch into a full queue blocks, where no watchdog could end it.
constexpr int kMaxQueuedCalls = 32;
constexpr int kMaxQueuedPieces = kMaxQueuedCalls / Pieces::kMaxKernels;

constexpr int64_t kSmallTransferBytes = 256 << 10;

constexpr Status kInterrupted{Status::kFailed, "interrupted"};

// The seconds since `start`, which then becomes now.
double Lap(Clock::time_point& start) {
  const Clock::time_point before = std::exchange(start, Clock::now());
  return std::chrono::duration<double>(start - before).count();
}

// The work is done, so a clock that cannot be read fails nothing.
double SecondsBetween(vendor::Event first, vendor::Event second) {
  double seconds = 0;
  vendor::SecondsBetween(first, second, seconds);
  return seconds;
}

JobReport Failure(Outcome outcome, const char* message) {
  JobReport report{.outcome = outcome};
  std::snprintf(report.message, sizeof(report.message), "%s", message);
  return report;
}

bool IsOnDevice(const Buffer& buffer) {
  return buffer.memory == Memory::kDevice && buffer.use != BufferUse::kScratch;
}

int64_t IndexCount(const Kernel& kernel) {
  const LocatePlan* plan = LocatePlanOf(kernel);
  return plan == nullptr ? 0 : plan->tuples.Count() * plan->components;
}

class JobRun {
 public:
  JobRun(const Job& job, const JobResources& resources)
      : job_(job),
        resources_(resources),
        stream_(resources.stream),
        marks_(stream_.marks()),
        pieces_(job, resources.piece_bytes),
        in_pieces_(pieces_.count() > 1),
        uploads_(in_pieces_ ? stream_.uploads() : stream_.handle()),
        downloads_(in_pieces_ ? stream_.downloads() : stream_.handle()),
        bases_(job.buffer_count) {}
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;
  ~JobRun() {
    stream_.staging().Reset();
    for (int i = 0; i < job_.buffer_count; ++i) {
      if (bases_[i] == nullptr || IsOnDevice(job_.buffers[i]) || IsCached(i)) continue;
      resources_.memory.Free(bases_[i]);
    }
    if (workspace_ != nullptr) resources_.memory.Free(workspace_);
  }

  JobReport Run() {
    Status status = TakeMemory();
    if (status.code == Status::kOutOfMemory) return Failure(Outcome::kOutOfMemory, status.text);
    if (status.ok()) status = Execute();
    // Whether the device still answers tells a refused call from a fault.
    if (!status.ok() && (resources_.health.lost() || !DrainAll().ok())) return Lost();
    if (stream_.met_bad_index()) return ExplainBadIndex();
    if (stopped_) return {.outcome = Outcome::kStopped};
    if (!status.ok()) return Failure(Outcome::kLaunchFailed, status.text);
    if (constants_ != nullptr) constants_->uploaded = true;
    return report_;
  }

 private:
  bool IsCached(int buffer) const {
    return constants_ != nullptr && bases_[buffer] == constants_->device;
  }

  Status Execute() {
    const int64_t up_bytes = TransferredBytes(job_, BufferUse::kInput);
    const int64_t down_bytes = TransferredBytes(job_, BufferUse::kOutput);
    TM_GPU_TRY(!in_pieces_ && up_bytes + down_bytes <= kSmallTransferBytes
                   ? ExecuteByHostClock()
                   : ExecuteByDeviceClock(up_bytes > 0, down_bytes > 0));
    Deliver();
    return {};
  }

  // Timed events would take as long as the transfers. So the copies count for what they cost this
  // thread, and the wait counts as compute.
  Status ExecuteByHostClock() {
    Clock::time_point lap = Clock::now();
    TM_GPU_TRY(TransferAll(0, BufferUse::kInput));
    report_.copy_in_seconds = Lap(lap);
    TM_GPU_TRY(LaunchAll(0));
    report_.compute_seconds = Lap(lap);
    TM_GPU_TRY(TransferAll(0, BufferUse::kOutput));
    report_.copy_out_seconds = Lap(lap);
    TM_GPU_TRY(stream_.Drain());
    report_.compute_seconds += Lap(lap);
    return stream_.staging().DeliverOlderSlots();
  }

  Status ExecuteByDeviceClock(bool uploads, bool downloads) {
    Waiter& waiter = stream_.waiter();
    const int last = pieces_.count() - 1;
    if (uploads) TM_GPU_TRY(vendor::Record(uploads_, marks_.started));
    for (int piece = 0; piece <= last; ++piece) {
      if (piece >= kMaxQueuedPieces) {
        TM_GPU_TRY(waiter.Await(marks_.computed[piece - kMaxQueuedPieces]));
      }
      queued_calls_ = 0;
      if (uploads) TM_GPU_TRY(Upload(piece));
      TM_GPU_TRY(vendor::Record(stream_.handle(), marks_.computing[piece]));
      TM_GPU_TRY(LaunchAll(piece));
      TM_GPU_TRY(vendor::Record(stream_.handle(), marks_.computed[piece]));
      // One piece behind, so that a staged download does not keep this thread waiting for kernels.
      if (downloads && piece > 0) TM_GPU_TRY(Download(piece - 1));
    }
    if (downloads) {
      TM_GPU_TRY(Download(last));
      TM_GPU_TRY(vendor::Record(downloads_, marks_.downloaded));
      TM_GPU_TRY(stream_.staging().DeliverOlderSlots());
    }
    // Each clock is read while the device is still at work on what follows.
    for (int piece = 0; piece <= last; ++piece) {
      TM_GPU_TRY(waiter.Await(marks_.computed[piece]));
      report_.compute_seconds += SecondsBetween(marks_.computing[piece], marks_.computed[piece]);
    }
    if (uploads) report_.copy_in_seconds = SecondsBetween(marks_.started, marks_.computing[last]);
    if (!downloads) return {};
    TM_GPU_TRY(waiter.Await(marks_.downloaded));
    report_.copy_out_seconds = SecondsBetween(marks_.computed[0], marks_.downloaded);
    return {};
  }

  Status Upload(int piece) {
    TM_GPU_TRY(TransferAll(piece, BufferUse::kInput));
    if (!in_pieces_) return {};
    TM_GPU_TRY(vendor::Record(uploads_, marks_.uploaded));
    return vendor::WaitFor(stream_.handle(), marks_.uploaded);
  }

  Status Download(int piece) {
    if (in_pieces_) TM_GPU_TRY(vendor::WaitFor(downloads_, marks_.computed[piece]));
    return TransferAll(piece, BufferUse::kOutput);
  }

  Status DrainAll() {
    if (in_pieces_) {
      TM_GPU_TRY(stream_.Drain(uploads_));
      TM_GPU_TRY(stream_.Drain(downloads_));
    }
    return stream_.Drain();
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
      if (IsOnDevice(buffer)) {
        bases_[i] = static_cast<char*>(buffer.data);
      } else if (constants_ == nullptr && ConstantCache::Takes(buffer)) {
        constants_ = &stream_.constants().SlotFor(buffer);
        bases_[i] = constants_->device;
      } else {
        TM_GPU_TRY(TakeBlock(buffer.bytes, bases_[i]));
      }
    }
    int64_t workspace_bytes = 0;
    for (int piece = 0; piece < pieces_.count(); ++piece) {
      for (int k = 0; k < job_.kernel_count; ++k) {
        const Kernel& kernel = pieces_.kernel(piece, k);
        Launcher rehearsal(stream_.handle(), resources_.multiprocessors);
        const char* name = Launch(kernel, ResolveOperands(kernel, bases_.data()), {}, rehearsal);
        if (piece == 0) job_.kernel_names[k] = name;
        TM_GPU_TRY(rehearsal.status());
        workspace_bytes = std::max(workspace_bytes, rehearsal.workspace_bytes());
      }
    }
    return workspace_bytes > 0 ? TakeBlock(workspace_bytes, workspace_) : Status{};
  }

  Status TakeBlock(int64_t bytes, char*& base) {
    void* block = nullptr;
    TM_GPU_TRY(resources_.memory.Allocate(bytes, block));
    base = static_cast<char*>(block);
    return {};
  }

  Status TransferAll(int piece, BufferUse use) {
    for (int i = 0; i < job_.buffer_count; ++i) {
      if (!IsTransferred(job_.buffers[i], use) || (IsCached(i) && constants_->uploaded)) continue;
      const Range range = pieces_.Transfer(piece, i);
      if (range.size() == 0) continue;
      TM_GPU_TRY(Pace());
      TM_GPU_TRY(Transfer(job_.buffers[i], bases_[i], range));
    }
    return {};
  }

  Status Transfer(const Buffer& buffer, char* base, Range range) {
    char* host = static_cast<char*>(buffer.data) + range.begin;
    char* device = base + range.begin;
    const bool up = buffer.use == BufferUse::kInput;
    if (buffer.memory == Memory::kRegisteredHost) {
      host_writes_queued_ |= !up;
      return up ? vendor::Copy(uploads_, Direction::kToDevice, device, host, range.size())
                : vendor::Copy(downloads_, Direction::kToHost, host, device, range.size());
    }
    for (int64_t done = 0; done < range.size(); done += Staging::kSlotBytes) {
      if (done > 0) TM_GPU_TRY(CheckStop());
      const int64_t bytes = std::min(Staging::kSlotBytes, range.size() - done);
      TM_GPU_TRY(up ? stream_.staging().Upload(uploads_, device + done, host + done, bytes)
                    : stream_.staging().Download(downloads_, host + done, device + done, bytes));
    }
    return {};
  }

  Status LaunchAll(int piece) {
    BadIndexSink sink = stream_.bad_index_sink();
    for (int k = 0; k < job_.kernel_count; ++k) {
      const Kernel& kernel = pieces_.kernel(piece, k);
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
  const Stream::Marks& marks_;
  const Pieces pieces_;
  const bool in_pieces_;
  // A whole job's transfers share its kernels' stream, so no events are needed to order them.
  const vendor::Stream uploads_;
  const vendor::Stream downloads_;
  std::vector<char*> bases_;  // of the job's buffers, on the device
  char* workspace_ = nullptr;
  ConstantCache::Slot* constants_ = nullptr;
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
