#include "server/memory/name_locks.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tensormill {

bool NameLocks::Acquire(Claim& claim, std::function<void()> on_granted) {
  if (claim.empty()) return true;
  const std::lock_guard lock(mutex_);
  claim.on_granted_ = std::move(on_granted);
  for (const auto& [name, write] : claim.writes_by_name_) {
    std::list<Waiter>& queue = queues_[name];
    const bool granted = queue.empty() || (!write && !queue.back().write && queue.back().granted);
    queue.push_back({&claim, write, granted});
    if (!granted) ++claim.missing_;
  }
  return claim.missing_ == 0;
}

void NameLocks::Release(Claim& claim) {
  if (claim.empty()) return;
  std::vector<std::function<void()>> granted;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, write] : claim.writes_by_name_) {
      std::list<Waiter>& queue = queues_[name];
      queue.erase(std::find_if(queue.begin(), queue.end(),
                               [&](const Waiter& waiter) { return waiter.claim == &claim; }));
      for (Waiter& waiter : queue) {
        if (waiter.write && &waiter != &queue.front()) break;
        if (!std::exchange(waiter.granted, true) && --waiter.claim->missing_ == 0) {
          granted.push_back(std::move(waiter.claim->on_granted_));
        }
        if (waiter.write) break;
      }
      if (queue.empty()) queues_.erase(name);
    }
  }
  for (const std::function<void()>& on_granted : granted) on_granted();
}

}  // namespace tensormill
