#include "server/networks/runner.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "spdlog/spdlog.h"

namespace tensormill::networks {
namespace {

using Interest = WorkerProcess::Interest;
using Buckets = prometheus::Histogram::BucketBoundaries;

// A GPU that has been lost fails every run, and its worker may live on.
constexpr int kMaxGpuErrorsInARow = 3;

// A worker's words can quote its file.
std::string OneLine(const std::string& text) {
  const std::string joined = absl::StrReplaceAll(text, {{"\n", " "}});
  return absl::StrReplaceAll(absl::CHexEscape(absl::StripAsciiWhitespace(joined)),
                             {{"\\\"", "\""}, {"\\'", "'"}});
}

const char* ReasonFor(const absl::Status& loss) {
  if (absl::IsDeadlineExceeded(loss)) return "hung";
  return absl::IsResourceExhausted(loss) ? "memory" : "died";
}

// Holds one of the slots, if there are any, for the length of `work`.
auto WithSlot(CpuSlots* slots, const auto& work) {
  if (slots == nullptr) return work();
  slots->Acquire();
  const absl::Cleanup release = [slots] { slots->Release(); };
  return work();
}

}  // namespace

Runner::Runner(Shared& shared, const Source& source, BatchScheduler& scheduler, Side side,
               Loaded loaded)
    : shared_(shared),
      source_(source),
      scheduler_(scheduler),
      side_(side),
      loaded_(std::move(loaded)),
      device_(side == Side::kCpu ? kCpu : shared.options.runtime),
      durations_(shared.durations.Add(
          {{"network", source.name}, {"device", device_}},
          Buckets{5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10})),
      batch_sizes_(shared.batch_sizes.Add({{"network", source.name}, {"device", device_}},
                                          Buckets{1, 2, 4, 8, 16, 32, 64})) {
  for (const char* reason : {"died", "hung", "memory", "load"}) {
    restarts_[reason] =
        &shared.restarts.Add({{"network", source.name}, {"device", device_}, {"reason", reason}});
  }
  thread_ = std::jthread([this] { Serve(); });
}

void Runner::Serve() {
  using enum BatchScheduler::Task;
  for (BatchScheduler::Task task{}; task != kClose;) {
    switch (task = scheduler_.Next(side_)) {
      case kLoad:
        Load();
        break;
      case kRun:
        Run();
        break;
      case kCheck:
        if (const absl::Status loss = worker_->Check(); !loss.ok()) Lose(loss, ReasonFor(loss));
        break;
      case kRetire:
      case kClose:
        worker_.reset();
        break;
    }
    memory_bytes_ = worker_ != nullptr ? worker_->memory().bytes() : 0;
  }
}

absl::StatusOr<wire::Reply> Runner::StartWorker() {
  const Options& options = shared_.options;
  TM_ASSIGN_OR_RETURN(worker_, WorkerProcess::Start(options, shared_.memory, source_.file,
                                                    absl::StrCat(source_.name, "@", device_)));
  wire::Load load;
  load.set_library(options.library);
  load.set_device(device_);
  load.set_threads(side_ == Side::kCpu ? options.threads : 1);
  load.set_path(source_.path);
  const auto interest = [this] {
    return scheduler_.closing() ? Interest::kClosing : Interest::kWanted;
  };
  TM_ASSIGN_OR_RETURN(wire::Reply reply,
                      worker_->Ask(load, options.load_seconds, slots(), interest));
  if (!reply.error().empty()) return absl::FailedPreconditionError(OneLine(reply.error()));
  return reply;
}

void Runner::Load() {
  const Clock::time_point start = Clock::now();
  const absl::StatusOr<wire::Reply> reply = WithSlot(slots(), [this] { return StartWorker(); });
  if (const absl::Status status = loaded_(reply); !status.ok()) {
    return Lose(At(status, "it could not be loaded"), "load");
  }
  output_count_ = reply->outputs_size();
  errors_in_a_row_ = 0;
  worker_->memory().MarkLoaded();
  spdlog::info("network {} is on {}, in process {}, after {:.2f} s{}", source_.name, device_,
               worker_->pid(), SecondsSince(start), OneLine(reply->remark()));
  scheduler_.MarkUp(side_);
}

absl::StatusOr<wire::Reply> Runner::AskToRun(const wire::Run& run, Batch& batch) {
  const auto interest = [&] {
    for (WaitingCall& waiting : batch) {
      if (waiting.done == nullptr) continue;
      if (absl::Status gone = waiting.call.deadline.Check(); !gone.ok()) Fail(waiting, gone);
    }
    const auto is_wanted = [](const WaitingCall& waiting) { return waiting.done != nullptr; };
    if (std::ranges::any_of(batch, is_wanted)) return Interest::kWanted;
    return scheduler_.closing() ? Interest::kClosing : Interest::kUnwanted;
  };
  TM_ASSIGN_OR_RETURN(wire::Reply reply,
                      worker_->Ask(run, shared_.options.hang_seconds, slots(), interest));
  int64_t end = run.outputs_offset();
  if (reply.error().empty()) {
    TM_ASSIGN_OR_RETURN(end, CheckOutputs(reply, output_count_, worker_->buffer()));
  }
  worker_->NoteBufferUse(end);
  return reply;
}

void Runner::Run() {
  Batch batch;
  Clock::time_point start;
  absl::Status unfit;
  // More calls may come while it waits for the slot, so the batch is taken only then.
  const absl::StatusOr<wire::Reply> reply = WithSlot(slots(), [&]() -> absl::StatusOr<wire::Reply> {
    scheduler_.DropAbandoned();
    batch = scheduler_.Take(side_);
    if (batch.empty()) return wire::Reply();
    start = Clock::now();
    const absl::StatusOr<wire::Run> run = WriteInputs(batch, worker_->buffer());
    unfit = run.status();
    return run.ok() ? AskToRun(*run, batch) : wire::Reply();
  });
  if (!reply.ok()) return Lose(reply.status(), ReasonFor(reply.status()), std::move(batch));
  const bool is_wanted = std::ranges::any_of(
      batch, [](const WaitingCall& waiting) { return waiting.done != nullptr; });
  if (!is_wanted) return;
  if (!unfit.ok()) return FailOrRetry(std::move(batch), Named(unfit), false);
  if (!reply->error().empty()) {
    const std::string error = OneLine(reply->error());
    const bool blames_gpu = side_ == Side::kGpu && !reply->blames_input();
    if (blames_gpu && ++errors_in_a_row_ == kMaxGpuErrorsInARow) {
      return Lose(absl::UnavailableError("its runs keep failing: " + error), "died",
                  std::move(batch));
    }
    return FailOrRetry(std::move(batch), Named(Invalid(error)), false);
  }
  errors_in_a_row_ = 0;
  if (CanSplit(batch, *reply)) return Answer(std::move(batch), *reply, start);
  spdlog::error(
      "network {} does not give a row for each row of its inputs, so --batch is off for it",
      source_.name);
  scheduler_.set_max_batch(0);
  scheduler_.Resubmit(std::move(batch));
}

void Runner::Answer(Batch batch, const wire::Reply& reply, Clock::time_point start) {
  const double seconds = SecondsSince(start);
  durations_.Observe(seconds);
  batch_sizes_.Observe(static_cast<double>(batch.size()));
  const bool is_idle = batch.size() == 1 && !scheduler_.has_calls(side_);
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].done == nullptr) continue;
    auto outputs = ReadOutputs(batch, i, reply, worker_->buffer(), shared_.pool);
    for (HostTensor& input : batch[i].call.inputs) input.data = {};
    if (!outputs.ok()) {
      Fail(batch[i], outputs.status());
      continue;
    }
    std::exchange(batch[i].done, nullptr)({
        .outputs = *std::move(outputs),
        .run = {.device = device_,
                .batch_size = static_cast<int>(batch.size()),
                .seconds = seconds},
        .queue_seconds = ToSeconds(start - batch[i].arrival),
        .may_borrow_thread = is_idle,
    });
  }
}

void Runner::FailOrRetry(Batch batch, const absl::Status& cause, bool worker_died) {
  const bool was_joined = batch.size() > 1;
  for (WaitingCall& waiting : batch) {
    if (side_ == Side::kGpu && waiting.call.placement == Placement::kAuto) {
      waiting.avoids_gpu = true;
    } else if (was_joined) {
      waiting.runs_alone = true;
    } else if (side_ == Side::kGpu || !worker_died ||
               std::exchange(waiting.outlived_worker, true)) {
      Fail(waiting, cause);
    }
  }
  scheduler_.Resubmit(std::move(batch));
}

void Runner::Lose(const absl::Status& cause, const char* reason, Batch batch) {
  // The caller's own deadline has not passed.
  const absl::Status named =
      Named(absl::IsDeadlineExceeded(cause) ? absl::UnavailableError(cause.message()) : cause);
  if (!scheduler_.closing()) {
    spdlog::warn("{}", std::string(named.message()));
    restarts_.at(reason)->Increment();
  }
  scheduler_.MarkLost(side_, named);
  FailOrRetry(std::move(batch), named, absl::IsUnavailable(cause));
  scheduler_.DropAbandoned();
  worker_.reset();  // last, since one that is stuck in a driver takes a while
}

absl::Status Runner::Named(const absl::Status& status) const {
  return At(status, "network ", Quoted(source_.name), " on ", device_);
}

}  // namespace tensormill::networks
