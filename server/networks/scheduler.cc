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
  const MutexLock lock(mutex_);
  for (WaitingCall& call : calls) {
    if (call.done != nullptr) Enqueue(std::move(call));
  }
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
  const MutexLock lock(mutex_);
  closing_ = true;
  changed_.NotifyAll();
}

Side BatchScheduler::SideFor(const WaitingCall& waiting) const {
  if (waiting.call.placement != Placement::kAuto) {
    return waiting.call.placement == Placement::kGpu ? Side::kGpu : Side::kCpu;
  }
  const bool gpu_is_up = worker(Side::kGpu).state == Worker::State::kUp;
  return gpu_is_up && !waiting.avoids_gpu ? Side::kGpu : Side::kCpu;
}

bool BatchScheduler::HasCalls(Side side) const {
  for (const auto& [rank, waiting] : waiting_) {
    if (SideFor(waiting) == side) return true;
  }
  return false;
}

absl::Status BatchScheduler::Refusal(const WaitingCall& waiting) const {
  TM_RETURN_IF_ERROR(waiting.call.deadline.Check());
  const Side side = SideFor(waiting);
  if (side == Side::kGpu && options_.runtime == kCpu) {
    return absl::UnavailableError("placement is GPU, and the server's --network-runtime is cpu");
  }
  const Worker& needed = worker(side);
  if (needed.state != Worker::State::kAbsent) return absl::OkStatus();
  const double wait_seconds = -SecondsSince(needed.start_at);
  if (wait_seconds <= (needed.failed_to_load ? 0 : options_.max_wait_for_restart_seconds)) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat(needed.failure.message(), "; the next try is in ",
                                             static_cast<int>(wait_seconds + 1), " s"));
}

BatchScheduler::Task BatchScheduler::Next(Side side) {
  const Clock::time_point check_at = Clock::now() + kCheckInterval;
  const MutexLock lock(mutex_);
  Worker& own = worker(side);
  while (!closing_) {
    const Clock::time_point now = Clock::now();
    const bool has_calls = HasCalls(side);
    const bool needed =
        has_calls || side == Side::kGpu || worker(Side::kGpu).state != Worker::State::kUp;
    if (needed) own.last_needed = now;
    if (own.state != Worker::State::kUp) {
      if (needed && now >= own.start_at) {
        own.state = Worker::State::kLoading;
        return Task::kLoad;
      }
      needed ? static_cast<void>(changed_.WaitUntil(mutex_, own.start_at)) : changed_.Wait(mutex_);
    } else if (has_calls) {
      return Task::kRun;
    } else if (ToSeconds(now - own.last_needed) > options_.spare_seconds) {
      own.state = Worker::State::kAbsent;
      return Task::kRetire;
    } else if (!changed_.WaitUntil(mutex_, check_at)) {
      return Task::kCheck;
    }
  }
  return Task::kClose;
}

Batch BatchScheduler::Take(Side side) {
  const MutexLock lock(mutex_);
  Batch batch;
  int64_t rows = 0;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    const WaitingCall& waiting = entry->second;
    if (SideFor(waiting) != side) continue;
    if (!batch.empty() && (!waiting.CanJoin(batch.front()) || rows + waiting.rows() > max_batch_)) {
      continue;
    }
    rows += waiting.rows();
    batch.push_back(std::move(waiting_.extract(entry).mapped()));
    if (rows == 0 || rows >= max_batch_) break;
  }
  return batch;
}

void BatchScheduler::MarkUp(Side side) {
  const MutexLock lock(mutex_);
  Worker& own = worker(side);
  own = {.state = Worker::State::kUp,
         .backoff_seconds = own.backoff_seconds,
         .up_since = Clock::now(),
         .last_needed = Clock::now()};
  changed_.NotifyAll();
}

void BatchScheduler::MarkLost(Side side, const absl::Status& cause) {
  const MutexLock lock(mutex_);
  Worker& own = worker(side);
  const bool was_up = own.state == Worker::State::kUp;
  if (was_up && SecondsSince(own.up_since) > options_.stable_seconds) own.backoff_seconds = 0;
  const double seconds = std::max(own.backoff_seconds, was_up ? 0 : options_.first_backoff_seconds);
  own = {.failure = cause,
         .failed_to_load = !was_up,
         .backoff_seconds =
             std::clamp(2 * seconds, options_.first_backoff_seconds, options_.max_backoff_seconds),
         .start_at = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                        std::chrono::duration<double>(seconds))};
  changed_.NotifyAll();
}

bool BatchScheduler::is_up(Side side) const {
  const MutexLock lock(mutex_);
  return worker(side).state == Worker::State::kUp;
}

bool BatchScheduler::has_calls(Side side) const {
  const MutexLock lock(mutex_);
  return HasCalls(side);
}

bool BatchScheduler::closing() const {
  const MutexLock lock(mutex_);
  return closing_;
}

NetworkState BatchScheduler::state() const {
  const MutexLock lock(mutex_);
  NetworkState state{.max_batch = max_batch_};
  for (const Side side : {Side::kCpu, Side::kGpu}) {
    const Worker& own = worker(side);
    if (own.state == Worker::State::kUp)
      state.device = side == Side::kGpu ? options_.runtime : kCpu;
    if (!own.failure.ok()) state.failure = std::string(own.failure.message());
  }
  return state;
}

void BatchScheduler::set_max_batch(int64_t rows) {
  const MutexLock lock(mutex_);
  max_batch_ = rows;
}

}  // namespace tensormill::networks
