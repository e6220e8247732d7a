#include "server/engine/admission/lane.h"

#include <algorithm>
#include <utility>

namespace tensormill {

Lane::Lane(int slots, const AdmissionOptions& options) : slots_(slots), options_(options) {
  threads_.reserve(slots);
  for (int i = 0; i < slots; ++i) threads_.emplace_back([this] { Serve(); });
}

Lane::~Lane() {
  const MutexLock lock(mutex_);
  closing_ = true;
  changed_.NotifyAll();
}

void Lane::Submit(Work work, bool may_run_here) {
  work.submitted = options_.now();
  mutex_.Lock();
  backlog_seconds_ += work.predicted_seconds;
  const bool has_free_slot = running_ < slots_;
  if (may_run_here && has_free_slot && waiting_.empty()) {
    const bool runs = Begin(work);
    mutex_.Unlock();
    return RunInSlot(work, runs);
  }
  const Rank rank(-int64_t{work.priority}, work.deadline.time);
  waiting_.emplace(rank, std::move(work));
  mutex_.Unlock();
  if (has_free_slot) changed_.NotifyOne();
}

void Lane::Serve() {
  for (;;) {
    Work work;
    bool runs = false;
    {
      const MutexLock lock(mutex_);
      while (waiting_.empty() ? !closing_ : running_ >= slots_) changed_.Wait(mutex_);
      if (waiting_.empty()) return changed_.NotifyAll();
      work = std::move(waiting_.extract(waiting_.begin()).mapped());
      runs = Begin(work);
    }
    RunInSlot(work, runs);
  }
}

bool Lane::Begin(const Work& work) {
  ++running_;
  const Clock::time_point now = options_.now();
  return !GivesWay(work, now) && work.deadline.Check(now).ok();
}

void Lane::RunInSlot(const Work& work, bool runs) {
  const Clock::time_point start = options_.now();
  if (runs) work.run();
  const Clock::time_point end = options_.now();
  const double slowness = ToSeconds(end - start) / std::max(work.predicted_seconds, 1e-6);
  mutex_.Lock();
  // Work that was cut short only shows how long it takes at least.
  if (runs && (slowness > slowness_ || work.deadline.Check(end).ok())) {
    slowness_ += (slowness - slowness_) / 4;
  }
  --running_;
  Retire(work);
  const bool more = !waiting_.empty();
  mutex_.Unlock();
  if (more) changed_.NotifyOne();
  work.then();
}

bool Lane::GivesWay(const Work& work, Clock::time_point now) const {
  if (waiting_.empty() || work.deadline.time == Deadline::kNever) return false;
  return ToSeconds(work.deadline.time - now) <
         std::min(ToSeconds(now - work.submitted),
                  options_.give_way_margin * slowness_ * work.predicted_seconds);
}

void Lane::Retire(const Work& work) {
  // Starting afresh keeps rounding errors from adding up.
  const bool idle = running_ == 0 && waiting_.empty();
  backlog_seconds_ = idle ? 0 : backlog_seconds_ - work.predicted_seconds;
}

void Lane::DropAbandoned() {
  std::vector<Work> dropped;
  {
    const MutexLock lock(mutex_);
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (next->second.deadline.Check(options_.now()).ok()) {
        ++next;
      } else {
        Retire(dropped.emplace_back(std::move(waiting_.extract(next++).mapped())));
      }
    }
  }
  for (const Work& work : dropped) work.then();
}

bool Lane::full() const {
  const MutexLock lock(mutex_);
  return waiting_.size() >= options_.max_queue;
}

double Lane::backlog_seconds() const {
  const MutexLock lock(mutex_);
  return backlog_seconds_;
}

}  // namespace tensormill
