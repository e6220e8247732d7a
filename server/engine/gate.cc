#include "server/engine/gate.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace tensormill {

absl::Status Gate::Enter(std::shared_ptr<Entrant> entrant) {
  std::unique_lock lock(mutex_);
  if (waiting_.size() >= options_.max_waiting) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server is overloaded: ", options_.max_waiting, " calls are waiting to be read"));
  }
  waiting_.push_back({std::move(entrant), {}});
  AdmitNext(lock);
  return absl::OkStatus();
}

bool Gate::Leave(const Entrant& entrant) {
  const auto is_it = [&](const Entry& entry) { return entry.entrant.get() == &entrant; };
  std::unique_lock lock(mutex_);
  const bool was_waiting = reading_.remove_if(is_it) == 0 && slow_.remove_if(is_it) == 0 &&
                           waiting_.remove_if(is_it) > 0;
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
  move_overdue(reading_, options_.turn, slow_);
  move_overdue(slow_, options_.read_timeout, expelled);
  AdmitNext(lock, true);
  for (const Entry& entry : expelled) {
    entry.entrant->Expel(absl::DeadlineExceededError(absl::StrCat(
        "the request has not arrived within ", options_.read_timeout.count(), " s, the limit")));
  }
}

void Gate::AdmitNext(std::unique_lock<std::mutex>& lock, bool at_least_one) {
  absl::InlinedVector<std::shared_ptr<Entrant>, 4> admitted;
  while (!waiting_.empty() && reading_.size() < options_.readers &&
         ((at_least_one && admitted.empty()) || options_.has_room())) {
    reading_.splice(reading_.end(), waiting_, waiting_.begin());
    reading_.back().admitted = Clock::now();
    admitted.push_back(reading_.back().entrant);
  }
  lock.unlock();
  for (const std::shared_ptr<Entrant>& entrant : admitted) entrant->Admit();
}

size_t Gate::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

}  // namespace tensormill
