#include "server/memory/name_locks.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

namespace tensormill {

NameLocks::State NameLocks::Acquire(Claim& claim, Waiting waiting) {
  if (claim.empty()) return State::kHeld;
  const MutexLock lock(mutex_);
  const auto is_free =
      [this](const std::pair<const std::string, bool>& wanted) TM_REQUIRES(mutex_) {
        const auto queue = queues_.find(wanted.first);
        if (queue == queues_.end()) return true;
        return !wanted.second && !queue->second.back().write && queue->second.back().granted;
      };
  const bool waits = !std::ranges::all_of(claim.writes_by_name_, is_free);
  if (waits && waiting_.size() >= max_waiting_) return State::kRefused;
  claim.ticket_ = ++tickets_;
  for (const auto& wanted : claim.writes_by_name_) {
    const bool granted = is_free(wanted);
    queues_[wanted.first].push_back({&claim, wanted.second, granted});
    if (!granted) ++claim.missing_;
  }
  if (!waits) return State::kHeld;
  claim.waiting_ = std::move(waiting);
  waiting_.insert(&claim);
  return State::kWaiting;
}

void NameLocks::WakeAbandoned() {
  std::vector<std::function<void()>> woken;
  {
    const MutexLock lock(mutex_);
    std::erase_if(waiting_, [&](Claim* claim) {
      if (!claim->waiting_.abandoned()) return false;
      woken.push_back(std::exchange(claim->waiting_.wake, nullptr));
      return true;
    });
  }
  for (const std::function<void()>& wake : woken) wake();
}

absl::Status NameLocks::AwaitWriters(const std::string& prefix,
                                     absl::FunctionRef<absl::Status()> check) {
  const MutexLock lock(mutex_);
  const auto is_earlier_writer = [last = tickets_](const Waiter& waiter) {
    return waiter.write && waiter.claim->ticket_ <= last;
  };
  const auto all_released = [&]() TM_REQUIRES(mutex_) {
    for (auto queue = queues_.lower_bound(prefix);
         queue != queues_.end() && queue->first.starts_with(prefix); ++queue) {
      if (std::ranges::any_of(queue->second, is_earlier_writer)) return false;
    }
    return true;
  };
  while (!all_released()) {
    released_.WaitUntil(mutex_, std::chrono::steady_clock::now() + std::chrono::milliseconds(20));
    mutex_.Unlock();
    absl::Status status = check();
    mutex_.Lock();
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

void NameLocks::Release(Claim& claim) {
  if (claim.empty()) return;
  std::vector<std::function<void()>> granted;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, write] : claim.writes_by_name_) {
      std::list<Waiter>& queue = queues_[name];
      queue.erase(std::find_if(queue.begin(), queue.end(),
                               [&](const Waiter& waiter) { return waiter.claim == &claim; }));
      for (Waiter& waiter : queue) {
        if (waiter.write && &waiter != &queue.front()) break;
        if (!std::exchange(waiter.granted, true) && --waiter.claim->missing_ == 0 &&
            waiting_.erase(waiter.claim) > 0) {
          granted.push_back(std::exchange(waiter.claim->waiting_.wake, nullptr));
        }
        if (waiter.write) break;
      }
      if (queue.empty()) queues_.erase(name);
    }
    released_.NotifyAll();
  }
  for (const std::function<void()>& wake : granted) wake();
}

}  // namespace tensormill
