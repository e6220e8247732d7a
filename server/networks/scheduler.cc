#include "server/networks/scheduler.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::networks {
namespace {

constexpr auto kCheckInterval = std::chrono::milliseconds(250);

}  // namespace

void Fail(WaitingCall& waiting, absl::Status status) {
  if (waiting.done == nullptr) return;
  std::exchange(waiting.done, nullptr)(
      {.status = std::move(status), .queue_seconds = SecondsSince(waiting.arrival)});
}

void BatchScheduler::Submit(WaitingCall call) {
  absl::Status refusal;
  {
    const MutexLock lock(mutex_);
    refusal = Refusal(call);
    if (waiting_.size() >= options_.max_queue) {
      refusal.Update(
          absl::ResourceExhaustedError(absl::StrCat("the server is overloaded: ", waiting_.size(),
                                                    " calls wait for network ", Quoted(name_))));
    }
    if (refusal.ok()) return Enqueue(std::move(call));
  }
  Fail(call, std::move(refusal));
}

void BatchScheduler::Resubmit(Batch calls) {
  {
    const MutexLock lock(mutex_);
    for (WaitingCall& call : calls) {
      if (call.done != nullptr) Enqueue(std::move(call));
    }
  }
  DropAbandoned();
}

void BatchScheduler::Enqueue(WaitingCall call) {
  const Rank rank(-int64_t{call.call.priority}, call.call.deadline.time, call.arrival);
  waiting_.emplace(rank, std::move(call));
  changed_.NotifyAll();
}

void BatchScheduler::DropAbandoned() {
  std::vector<std::pair<WaitingCall, absl::Status>> dropped;
  {
    const MutexLock lock(mutex_);
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto entry = next++;
      absl::Status cause = Refusal(entry->second);
      if (!cause.ok()) dropped.emplace_back(std::move(waiting_.extract(entry).mapped()), cause);
    }
  }
  for (auto& [waiting, cause] : dropped) Fail(waiting, std::move(cause));
}

void BatchScheduler::Close() {
  {
    const MutexLock lock(mutex_);
    closing_ = true;
    changed_.NotifyAll();
  }
  DropAbandoned();
}

bool BatchScheduler::IsAnyCpuWorkerUp() const {
  return std::ranges::count(std::span(workers_).subspan(kFirstCpuWorker), Worker::State::kUp,
                            &Worker::state) > 0;
}

bool BatchScheduler::GoesToGpu(const WaitingCall& waiting) const {
  if (waiting.call.placement != Placement::kAuto) return waiting.call.placement == Placement::kGpu;
  return IsUp(kGpuWorker) && !waiting.avoids_gpu;
}

bool BatchScheduler::HasCalls(int worker) const {
  for (const auto& [rank, waiting] : waiting_) {
    if (GoesToGpu(waiting) == (worker == kGpuWorker)) return true;
  }
  return false;
}

absl::Status BatchScheduler::Refusal(const WaitingCall& waiting) const {
  const Deadline& deadline = waiting.call.deadline;
  TM_RETURN_IF_ERROR(deadline.Check());
  if (closing_) return absl::UnavailableError("the server is stopping");
  const bool on_gpu = GoesToGpu(waiting);
  if (on_gpu && options_.runtime == kCpu) {
    return absl::UnavailableError("placement is GPU, and the server's --network-runtime is cpu");
  }
  const Worker& needed = workers_[on_gpu ? kGpuWorker : kFirstCpuWorker];
  if (waiting_.size() > 1 && deadline.time != Deadline::kNever &&
      -SecondsSince(deadline.time) <
          std::min(SecondsSince(waiting.arrival), options_.give_way_margin * needed.run_seconds)) {
    return absl::ResourceExhaustedError(
        "the server is overloaded: the call's turn would come too near its deadline");
  }
  if (needed.state != Worker::State::kAbsent || (!on_gpu && IsAnyCpuWorkerUp()))
    return absl::OkStatus();
  const double wait_seconds = -SecondsSince(needed.start_at);
  if (wait_seconds <= (needed.failed_to_load ? 0 : options_.max_wait_for_restart_seconds)) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat(needed.failure.message(), "; the next try is in ",
                                             static_cast<int>(wait_seconds + 1), " s"));
}

BatchScheduler::Task BatchScheduler::Next(int worker,
                                          absl::FunctionRef<bool()> has_memory_for_another) {
  const Clock::time_point check_at = Clock::now() + kCheckInterval;
  const MutexLock lock(mutex_);
  Worker& own = workers_[worker];
  own.busy = false;
  const std::span earlier(workers_.begin() + std::min(worker, kFirstCpuWorker),
                          workers_.begin() + worker);
  const auto is_free = [](const Worker& other) {
    return other.state == Worker::State::kUp && !other.busy;
  };
  while (!closing_) {
    const Clock::time_point now = Clock::now();
    const bool has_calls = HasCalls(worker) && std::ranges::none_of(earlier, is_free);
    const bool needed = has_calls || worker == kGpuWorker || (earlier.empty() && !IsUp(kGpuWorker));
    if (needed) own.last_needed = now;
    if (IsUp(worker)) {
      own.busy = has_calls;
      if (has_calls) return Task::kRun;
      if (ToSeconds(now - own.last_needed) > options_.spare_seconds) {
        own.state = Worker::State::kAbsent;
        return Task::kRetire;
      }
      if (!changed_.WaitUntil(mutex_, check_at)) return Task::kCheck;
    } else if (!needed || !std::ranges::all_of(earlier, &Worker::busy) ||
               (!earlier.empty() && !has_memory_for_another())) {
      changed_.Wait(mutex_);
    } else if (now < own.start_at) {
      changed_.WaitUntil(mutex_, own.start_at);
    } else {
      own.state = Worker::State::kLoading;
      return Task::kLoad;
    }
  }
  return Task::kClose;
}

Batch BatchScheduler::Take(int worker) {
  DropAbandoned();
  const MutexLock lock(mutex_);
  Batch batch;
  int64_t rows = 0;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    const WaitingCall& waiting = entry->second;
    if (GoesToGpu(waiting) != (worker == kGpuWorker)) continue;
    if (!batch.empty() && (!waiting.CanJoin(batch.front()) || rows + waiting.rows() > max_batch_)) {
      continue;
    }
    rows += waiting.rows();
    batch.push_back(std::move(waiting_.extract(entry).mapped()));
    if (rows == 0 || rows >= max_batch_) break;
  }
  if (!waiting_.empty()) changed_.NotifyAll();
  return batch;
}

void BatchScheduler::NoteRunTime(int worker, double seconds) {
  const MutexLock lock(mutex_);
  workers_[worker].busy = false;  // or a lone caller's next call could start another worker
  double& recent = workers_[std::min(worker, kFirstCpuWorker)].run_seconds;
  recent += (seconds - recent) / 4;
}

void BatchScheduler::MarkUp(int worker) {
  const MutexLock lock(mutex_);
  Worker& own = workers_[worker];
  own = {.state = Worker::State::kUp,
         .backoff_seconds = own.backoff_seconds,
         .up_since = Clock::now(),
         .last_needed = Clock::now()};
  has_been_up_ = true;
  changed_.NotifyAll();
}

void BatchScheduler::MarkLost(int worker, const absl::Status& cause) {
  const MutexLock lock(mutex_);
  Worker& own = workers_[worker];
  const bool was_up = IsUp(worker);
  if (was_up && SecondsSince(own.up_since) > options_.stable_seconds) own.backoff_seconds = 0;
  double seconds = std::max(own.backoff_seconds, was_up ? 0 : options_.first_backoff_seconds);
  // One caller's inputs can be too large again and again, which must not shut out the others.
  if (was_up && absl::IsResourceExhausted(cause)) {
    seconds = std::min(seconds, options_.first_backoff_seconds);
  }
  if (worker > kFirstCpuWorker && absl::IsResourceExhausted(cause)) {
    seconds = options_.max_backoff_seconds;  // there is no room for a further copy
  }
  own = {.failure = cause,
         .failed_to_load = !was_up,
         .backoff_seconds =
             std::clamp(2 * seconds, options_.first_backoff_seconds, options_.max_backoff_seconds),
         .start_at = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                        std::chrono::duration<double>(seconds))};
  changed_.NotifyAll();
}

bool BatchScheduler::AwaitFirstWorker() {
  const MutexLock lock(mutex_);
  while (!has_been_up_ && !closing_) changed_.Wait(mutex_);
  return has_been_up_;
}

bool BatchScheduler::is_up(int worker) const {
  const MutexLock lock(mutex_);
  return IsUp(worker);
}

bool BatchScheduler::has_calls(int worker) const {
  const MutexLock lock(mutex_);
  return HasCalls(worker);
}

bool BatchScheduler::closing() const {
  const MutexLock lock(mutex_);
  return closing_;
}

NetworkState BatchScheduler::state() const {
  const MutexLock lock(mutex_);
  NetworkState state{.max_batch = max_batch_};
  for (const int worker : {kFirstCpuWorker, kGpuWorker}) {
    const absl::Status& failure = workers_[worker].failure;
    if (!failure.ok()) state.failure = std::string(failure.message());
  }
  if (IsAnyCpuWorkerUp()) state.device = kCpu;
  if (IsUp(kGpuWorker)) state.device = options_.runtime;
  return state;
}

void BatchScheduler::set_max_batch(int64_t rows) {
  const MutexLock lock(mutex_);
  max_batch_ = rows;
}

}  // namespace tensormill::networks
