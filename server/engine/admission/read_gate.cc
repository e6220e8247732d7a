#include "server/engine/admission/read_gate.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tensormill {

absl::Status ReadGate::Enter(std::shared_ptr<Reader> reader, const std::string& connection) {
  {
    const MutexLock lock(mutex_);
    Kind kind = kMixed;
    int64_t expected_bytes = options_.unknown_message_bytes;
    if (const auto found = histories_.find(connection); found != histories_.end()) {
      const History& history = found->second;
      kind = !history.last_large ? kSmall : !history.last_small ? kLarge : kMixed;
      expected_bytes = history.largest_bytes;
    }
    if ((kind == kSmall ? queues_[kSmall].waiting.size() : CountWaiting()) >= options_.max_queue) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the server is overloaded: ", options_.max_queue, " calls are waiting to be read"));
    }
    queues_[kind].waiting.push_back({std::move(reader), expected_bytes, {}});
  }
  AdmitNext(false);
  return absl::OkStatus();
}

void ReadGate::Observe(const std::string& connection, int64_t bytes) {
  const MutexLock lock(mutex_);
  History& history = histories_[connection];
  (bytes < options_.large_message_bytes ? history.last_small : history.last_large) = options_.now();
  history.largest_bytes = std::max(history.largest_bytes, bytes);
}

void ReadGate::Forget(const std::string& connection) {
  const MutexLock lock(mutex_);
  histories_.erase(connection);
}

bool ReadGate::Leave(const Reader& reader) {
  const auto is_it = [&](const Entry& entry) { return entry.reader.get() == &reader; };
  bool was_waiting = false;
  {
    const MutexLock lock(mutex_);
    const auto remove_from = [&](std::list<Entry> Queue::*list) TM_REQUIRES(mutex_) {
      return std::ranges::any_of(queues_,
                                 [&](Queue& queue) { return (queue.*list).remove_if(is_it) > 0; });
    };
    was_waiting = !remove_from(&Queue::reading) && slow_.remove_if(is_it) == 0 &&
                  remove_from(&Queue::waiting);
  }
  AdmitNext(false);
  return was_waiting;
}

void ReadGate::Tick(bool congested) {
  const Clock::time_point now = options_.now();
  std::list<Entry> timed_out;
  const auto move_overdue = [now](std::list<Entry>& from, Clock::duration limit,
                                  std::list<Entry>& to) {
    while (!from.empty() && now - from.front().admitted >= limit) {
      to.splice(to.end(), from, from.begin());
    }
  };
  {
    const MutexLock lock(mutex_);
    for (auto next = histories_.begin(); next != histories_.end();) {
      History& history = next->second;
      for (auto* last : {&history.last_small, &history.last_large}) {
        if (*last && now - **last > options_.history) last->reset();
      }
      if (!history.last_large) history.largest_bytes = 0;
      next = history.last_small || history.last_large ? std::next(next) : histories_.erase(next);
    }
    for (int kind = 0; kind < kKindCount; ++kind) {
      move_overdue(queues_[kind].reading,
                   congested && kind != kSmall ? options_.stall : options_.turn, slow_);
    }
    move_overdue(slow_, options_.read_timeout, timed_out);
  }
  AdmitNext(true);
  for (const Entry& entry : timed_out) {
    entry.reader->TimeOut(absl::DeadlineExceededError(absl::StrCat(
        "the request has not arrived within ", options_.read_timeout.count(), " s, the limit")));
  }
}

bool ReadGate::HasFreeTurn(int kind) const {
  const Queue& queue = queues_[kind];
  if (queue.reading.size() < options_.readers) return true;
  if (kind != kMixed) return false;
  int64_t bytes = queue.waiting.front().expected_bytes;
  for (const Entry& entry : queue.reading) bytes += entry.expected_bytes;
  return bytes <= options_.mixed_bytes;
}

void ReadGate::AdmitNext(bool at_least_one) {
  absl::InlinedVector<std::shared_ptr<Reader>, 4> admitted;
  {
    const MutexLock lock(mutex_);
    for (int kind = 0; kind < kKindCount; ++kind) {
      auto& [waiting, reading] = queues_[kind];
      for (bool regardless = at_least_one;
           !waiting.empty() && HasFreeTurn(kind) && (regardless || kind == kSmall || has_memory_());
           regardless = false) {
        reading.splice(reading.end(), waiting, waiting.begin());
        reading.back().admitted = options_.now();
        admitted.push_back(reading.back().reader);
      }
    }
  }
  for (const std::shared_ptr<Reader>& reader : admitted) reader->Admit();
}

size_t ReadGate::CountWaiting() const {
  size_t count = 0;
  for (const Queue& queue : queues_) count += queue.waiting.size();
  return count;
}

size_t ReadGate::waiting() const {
  const MutexLock lock(mutex_);
  return CountWaiting();
}

}  // namespace tensormill
