#include "server/engine/gate.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace tensormill {
namespace {

constexpr std::chrono::seconds kHistoryLength(10);
constexpr int64_t kUnknownMessageBytes = 64 << 20;

}  // namespace

absl::Status Gate::Enter(std::shared_ptr<Entrant> entrant, const std::string& connection) {
  std::unique_lock lock(mutex_);
  Kind kind = kMixed;
  int64_t expected_bytes = kUnknownMessageBytes;
  if (const auto found = histories_.find(connection); found != histories_.end()) {
    const History& history = found->second;
    kind = !history.last_large ? kSmall : !history.last_small ? kLarge : kMixed;
    expected_bytes = history.largest_bytes;
  }
  if ((kind == kSmall ? queues_[kSmall].waiting.size() : CountWaiting()) >= options_.max_waiting) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server is overloaded: ", options_.max_waiting, " calls are waiting to be read"));
  }
  queues_[kind].waiting.push_back({std::move(entrant), expected_bytes, {}});
  AdmitNext(lock);
  return absl::OkStatus();
}

void Gate::Observe(const std::string& connection, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  History& history = histories_[connection];
  (bytes < kLargeMessageBytes ? history.last_small : history.last_large) = Clock::now();
  history.largest_bytes = std::max(history.largest_bytes, bytes);
}

void Gate::Forget(const std::string& connection) {
  const std::lock_guard lock(mutex_);
  histories_.erase(connection);
}

bool Gate::Leave(const Entrant& entrant) {
  const auto is_it = [&](const Entry& entry) { return entry.entrant.get() == &entrant; };
  std::unique_lock lock(mutex_);
  const auto remove_from = [&](std::list<Entry> Queue::*list) {
    return std::ranges::any_of(queues_,
                               [&](Queue& queue) { return (queue.*list).remove_if(is_it) > 0; });
  };
  const bool was_waiting =
      !remove_from(&Queue::reading) && slow_.remove_if(is_it) == 0 && remove_from(&Queue::waiting);
  AdmitNext(lock);
  return was_waiting;
}

void Gate::Reconsider() {
  std::unique_lock lock(mutex_);
  AdmitNext(lock);
}

void Gate::Tick(Clock::time_point now) {
  std::list<Entry> expelled;
  const auto move_overdue = [now](std::list<Entry>& from, Clock::duration limit,
                                  std::list<Entry>& to) {
    while (!from.empty() && now - from.front().admitted >= limit) {
      to.splice(to.end(), from, from.begin());
    }
  };
  std::unique_lock lock(mutex_);
  for (auto next = histories_.begin(); next != histories_.end();) {
    History& history = next->second;
    for (auto* last : {&history.last_small, &history.last_large}) {
      if (*last && now - **last > kHistoryLength) last->reset();
    }
    if (!history.last_large) history.largest_bytes = 0;
    next = history.last_small || history.last_large ? std::next(next) : histories_.erase(next);
  }
  for (Queue& queue : queues_) move_overdue(queue.reading, options_.turn, slow_);
  move_overdue(slow_, options_.read_timeout, expelled);
  AdmitNext(lock, true);
  for (const Entry& entry : expelled) {
    entry.entrant->Expel(absl::DeadlineExceededError(absl::StrCat(
        "the request has not arrived within ", options_.read_timeout.count(), " s, the limit")));
  }
}

bool Gate::HasFreeReader(int kind) const {
  const Queue& queue = queues_[kind];
  if (queue.reading.size() < options_.readers) return true;
  if (kind != kMixed) return false;
  int64_t bytes = queue.waiting.front().expected_bytes;
  for (const Entry& entry : queue.reading) bytes += entry.expected_bytes;
  return bytes <= options_.mixed_bytes;
}

void Gate::AdmitNext(std::unique_lock<std::mutex>& lock, bool at_least_one) {
  absl::InlinedVector<std::shared_ptr<Entrant>, 4> admitted;
  for (int kind = 0; kind < kKindCount; ++kind) {
    auto& [waiting, reading] = queues_[kind];
    for (bool regardless = at_least_one; !waiting.empty() && HasFreeReader(kind) &&
                                         (regardless || kind == kSmall || options_.has_room());
         regardless = false) {
      reading.splice(reading.end(), waiting, waiting.begin());
      reading.back().admitted = Clock::now();
      admitted.push_back(reading.back().entrant);
    }
  }
  lock.unlock();
  for (const std::shared_ptr<Entrant>& entrant : admitted) entrant->Admit();
}

size_t Gate::CountWaiting() const {
  size_t count = 0;
  for (const Queue& queue : queues_) count += queue.waiting.size();
  return count;
}

size_t Gate::waiting() const {
  const std::lock_guard lock(mutex_);
  return CountWaiting();
}

}  // namespace tensormill
