#include "server/engine/admission/read_budget.h"

#include <chrono>

#include "absl/strings/str_cat.h"

namespace tensormill {

absl::StatusOr<ReadBudget::Share> ReadBudget::Acquire(
    int64_t bytes, absl::FunctionRef<absl::Status()> still_wanted) {
  const MutexLock lock(mutex_);
  if (waiting_.size() >= options_.max_queue && !MayRead(bytes, false)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server is overloaded: ", options_.max_queue, " calls are waiting to be read"));
  }
  const auto place = waiting_.emplace(waiting_.end());
  absl::Status status;
  while (status.ok() && !MayRead(bytes, place == waiting_.begin())) {
    place->WaitUntil(mutex_, Clock::now() + std::chrono::milliseconds(20));
    status = still_wanted();
  }
  waiting_.erase(place);
  if (!waiting_.empty()) waiting_.front().NotifyOne();
  if (!status.ok()) return status;
  reading_bytes_ += bytes;
  return Share(this, [bytes](ReadBudget* budget) {
    const MutexLock relock(budget->mutex_);
    budget->reading_bytes_ -= bytes;
    if (!budget->waiting_.empty()) budget->waiting_.front().NotifyOne();
  });
}

bool ReadBudget::MayRead(int64_t bytes, bool is_first) const {
  const Load load = load_();
  return load.request_bytes + reading_bytes_ + bytes <= load.request_limit_bytes / 4 * 3 ||
         (is_first && reading_bytes_ <= bytes / 8 && !load.crowded());
}

void ReadBudget::Reconsider() {
  const MutexLock lock(mutex_);
  if (!waiting_.empty()) waiting_.front().NotifyOne();
}

size_t ReadBudget::waiting() const {
  const MutexLock lock(mutex_);
  return waiting_.size();
}

}  // namespace tensormill
