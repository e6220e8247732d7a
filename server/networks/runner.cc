#include "server/networks/runner.h"

#include <algorithm>
#include <utility>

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
constexpr size_t kMaxGoodForms = 1024;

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

size_t FormOf(const wire::Run& run) { return std::hash<std::string>()(run.SerializeAsString()); }

bool IsWanted(const Batch& batch) {
  return std::ranges::any_of(batch,
                             [](const WaitingCall& waiting) { return waiting.done != nullptr; });
}

}  // namespace

Runner::Runner(Shared& shared, const Source& source, BatchScheduler& scheduler,
               CpuSlots::Share& cpu, int number, Loaded loaded)
    : shared_(shared),
      source_(source),
      scheduler_(scheduler),
      cpu_(cpu),
      number_(number),
      loaded_(std::move(loaded)),
      device_(on_gpu() ? shared.options.runtime : kCpu),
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
  // A worker can grow to several times its size while it loads.
  const auto has_memory_for_another = [this] {
    return shared_.memory.free_bytes() > shared_.memory.limit_bytes() / 2;
  };
  for (BatchScheduler::Task task{}; task != kClose;) {
    switch (task = scheduler_.Next(number_, has_memory_for_another)) {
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
  using enum MemoryBudget::Need;
  MemoryBudget::Need need = has_loaded_ && !on_gpu() ? kAlways : kOnceLoaded;
  if (number_ > kFirstCpuWorker) need = kNever;
  worker_ =
      std::make_unique<WorkerProcess>(options, on_gpu() ? nullptr : &cpu_, shared_.memory, need);
  TM_RETURN_IF_ERROR(worker_->Start(source_.file, absl::StrCat(source_.name, "@", device_)));
  wire::Load load;
  load.set_library(options.library);
  load.set_device(device_);
  load.set_threads(on_gpu() ? 1 : options.threads);
  load.set_path(source_.path);
  const auto interest = [this] {
    return closing() || shared_.options.interrupted() ? Interest::kClosing : Interest::kWanted;
  };
  TM_ASSIGN_OR_RETURN(wire::Reply reply, worker_->Ask(load, options.load_seconds, interest));
  if (!reply.error().empty()) return absl::FailedPreconditionError(OneLine(reply.error()));
  return reply;
}

void Runner::Load() {
  const Clock::time_point start = Clock::now();
  const absl::StatusOr<wire::Reply> reply = StartWorker();
  if (const absl::Status status = loaded_(reply); !status.ok()) {
    return Lose(At(status, "it could not be loaded"), "load");
  }
  output_count_ = reply->outputs_size();
  has_loaded_ = true;
  good_forms_.clear();
  errors_in_a_row_ = 0;
  worker_->memory().MarkLoaded();
  spdlog::info("network {} is on {}, in process {}, after {:.2f} s{}", source_.name, device_,
               worker_->pid(), SecondsSince(start), OneLine(reply->remark()));
  scheduler_.MarkUp(number_);
}

absl::StatusOr<wire::Reply> Runner::AskToRun(const wire::Run& run, Batch& batch) {
  const auto interest = [&] {
    for (WaitingCall& waiting : batch) {
      if (waiting.done == nullptr) continue;
      if (absl::Status gone = waiting.call.deadline.Check(); !gone.ok()) Fail(waiting, gone);
    }
    if (closing()) return Interest::kClosing;
    return IsWanted(batch) ? Interest::kWanted : Interest::kUnwanted;
  };
  TM_ASSIGN_OR_RETURN(wire::Reply reply, worker_->Ask(run, shared_.options.hang_seconds, interest));
  int64_t end = run.outputs_offset();
  if (reply.error().empty()) {
    TM_ASSIGN_OR_RETURN(end, CheckOutputs(reply, output_count_, worker_->buffer()));
  }
  worker_->NoteBufferUse(end);
  return reply;
}

void Runner::Run() {
  Batch batch = scheduler_.Take(number_);
  if (batch.empty()) return;
  const Clock::time_point start = Clock::now();
  const absl::StatusOr<wire::Run> run = WriteInputs(batch, worker_->buffer());
  if (!run.ok()) return FailOrRetry(std::move(batch), Named(run.status()), false);
  const absl::StatusOr<wire::Reply> reply = AskToRun(*run, batch);
  if (!reply.ok()) return Lose(reply.status(), ReasonFor(reply.status()), std::move(batch));
  if (!IsWanted(batch)) return scheduler_.NoteRunTime(number_, SecondsSince(start));
  if (!reply->error().empty()) return HandleError(*run, *reply, std::move(batch));
  if (good_forms_.size() < kMaxGoodForms) good_forms_.insert(FormOf(*run));
  errors_in_a_row_ = 0;
  if (CanSplit(batch, *reply)) return Answer(std::move(batch), *reply, start);
  spdlog::error(
      "network {} does not give a row for each row of its inputs, so --batch is off for it",
      source_.name);
  scheduler_.set_max_batch(0);
  scheduler_.Resubmit(std::move(batch));
}

void Runner::HandleError(const wire::Run& run, const wire::Reply& reply, Batch batch) {
  const std::string error = OneLine(reply.error());
  // ONNX Runtime has the same code for a fault and for shapes that do not fit each other.
  const bool blames_gpu = on_gpu() && !reply.blames_input() && good_forms_.contains(FormOf(run));
  if (blames_gpu && ++errors_in_a_row_ == kMaxGpuErrorsInARow) {
    return Lose(absl::UnavailableError("its runs keep failing: " + error), "died",
                std::move(batch));
  }
  FailOrRetry(std::move(batch), Named(Invalid(error)), false);
}

void Runner::Answer(Batch batch, const wire::Reply& reply, Clock::time_point start) {
  const double seconds = SecondsSince(start);
  scheduler_.NoteRunTime(number_, seconds);
  durations_.Observe(seconds);
  batch_sizes_.Observe(static_cast<double>(batch.size()));
  const bool is_idle = batch.size() == 1 && !scheduler_.has_calls(number_);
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

void Runner::FailOrRetry(Batch batch, const absl::Status& cause, bool may_retry) {
  const bool was_joined = batch.size() > 1;
  for (WaitingCall& waiting : batch) {
    if (on_gpu() && waiting.call.placement == Placement::kAuto) {
      waiting.avoids_gpu = true;
    } else if (was_joined) {
      waiting.runs_alone = true;
    } else if (on_gpu() || !may_retry || std::exchange(waiting.outlived_worker, true)) {
      Fail(waiting, cause);
    }
  }
  scheduler_.Resubmit(std::move(batch));
}

void Runner::Lose(const absl::Status& cause, const char* reason, Batch batch) {
  // The caller's own deadline has not passed.
  const absl::Status named =
      Named(absl::IsDeadlineExceeded(cause) ? absl::UnavailableError(cause.message()) : cause);
  if (!closing()) {
    spdlog::warn("{}", std::string(named.message()));
    restarts_.at(reason)->Increment();
  }
  scheduler_.MarkLost(number_, named);
  FailOrRetry(std::move(batch), named,
              absl::IsUnavailable(cause) || (absl::IsResourceExhausted(cause) &&
                                             (number_ > kFirstCpuWorker || !good_forms_.empty())));
  worker_.reset();  // last, since one that is stuck in a driver takes a while
}

absl::Status Runner::Named(const absl::Status& status) const {
  return At(status, "network ", Quoted(source_.name), " on ", device_);
}

}  // namespace tensormill::networks
