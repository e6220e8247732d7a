#include "server/engine/lane.h"

#include <algorithm>
#include <utility>

namespace tensormill {

Lane::Lane(int slots) : slots_(slots) {
  threads_.reserve(slots);
  for (int i = 0; i < slots; ++i) threads_.emplace_back([this] { Serve(); });
}

Lane::~Lane() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void Lane::Submit(Work work, bool may_run_here) {
  std::unique_lock lock(mutex_);
  backlog_seconds_ += work.predicted_seconds;
  if (may_run_here && running_ < slots_ && waiting_.empty()) {
    RunInSlot(work, lock);
    return;
  }
  const Rank rank(-int64_t{work.priority}, work.patience.deadline);
  waiting_.emplace(rank, std::move(work));
  const bool has_free_slot = running_ < slots_;
  lock.unlock();
  if (has_free_slot) changed_.notify_one();
}

void Lane::Serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return waiting_.empty() ? closing_ : running_ < slots_; });
    if (waiting_.empty()) return changed_.notify_all();
    const auto next = waiting_.extract(waiting_.begin());
    RunInSlot(next.mapped(), lock);
  }
}

void Lane::RunInSlot(const Work& work, std::unique_lock<std::mutex>& lock) {
  ++running_;
  const bool runs = !GivesWay(work) && work.patience.Check().ok();
  lock.unlock();
  const Clock::time_point start = Clock::now();
  if (runs) work.run();
  const double slowness = SecondsSince(start) / std::max(work.predicted_seconds, 1e-6);
  lock.lock();
  // Work that was cut short only shows how long it takes at least.
  if (runs && (slowness > slowness_ || work.patience.Check().ok())) {
    slowness_ += (slowness - slowness_) / 4;
  }
  --running_;
  Retire(work);
  const bool more = !waiting_.empty();
  lock.unlock();
  if (more) changed_.notify_one();
  work.then();
}

bool Lane::GivesWay(const Work& work) const {
  if (waiting_.empty() || work.patience.deadline == Clock::time_point::max()) return false;
  constexpr double kMargin = 3;
  const double seconds_left = -SecondsSince(work.patience.deadline);
  return seconds_left <
         std::min(SecondsSince(work.submitted), kMargin * slowness_ * work.predicted_seconds);
}

void Lane::Retire(const Work& work) {
  // Starting afresh keeps rounding errors from adding up.
  const bool idle = running_ == 0 && waiting_.empty();
  backlog_seconds_ = idle ? 0 : backlog_seconds_ - work.predicted_seconds;
}

void Lane::DropAbandoned() {
  std::vector<Work> dropped;
  {
    const std::lock_guard lock(mutex_);
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (next->second.patience.Check().ok()) {
        ++next;
      } else {
        Retire(dropped.emplace_back(std::move(waiting_.extract(next++).mapped())));
      }
    }
  }
  for (const Work& work : dropped) work.then();
}

size_t Lane::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

double Lane::backlog_seconds() const {
  const std::lock_guard lock(mutex_);
  return backlog_seconds_;
}

}  // namespace tensormill
