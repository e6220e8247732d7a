#include "server/engine/admission/read_budget.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace tensormill {

ReadBudget::Ticket::~Ticket() {
  const MutexLock lock(budget_.mutex_);
  budget_.waiting_.erase(place_);
  if (!budget_.waiting_.empty()) budget_.waiting_.front()();
}

ReadBudget::Share ReadBudget::Ticket::TryAcquire() {
  const MutexLock lock(budget_.mutex_);
  if (!budget_.MayRead(bytes_, place_ == budget_.waiting_.begin())) return nullptr;
  budget_.reading_bytes_ += bytes_;
  return {&budget_, [bytes = bytes_](ReadBudget* budget) {
            const MutexLock relock(budget->mutex_);
            budget->reading_bytes_ -= bytes;
            if (!budget->waiting_.empty()) budget->waiting_.front()();
          }};
}

absl::StatusOr<std::unique_ptr<ReadBudget::Ticket>> ReadBudget::Join(int64_t bytes,
                                                                     std::function<void()> wake) {
  const MutexLock lock(mutex_);
  if (waiting_.size() >= options_.max_queue && !MayRead(bytes, false)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server is overloaded: ", options_.max_queue, " calls are waiting to be read"));
  }
  return std::make_unique<Ticket>(*this, waiting_.insert(waiting_.end(), std::move(wake)), bytes);
}

absl::StatusOr<ReadBudget::Share> ReadBudget::Acquire(
    int64_t bytes, absl::FunctionRef<absl::Status()> still_wanted) {
  CondVar changed;
  bool woken = false;  // guarded by the mutex
  TM_ASSIGN_OR_RETURN(const std::unique_ptr<Ticket> ticket, Join(bytes, [&] {
                        woken = true;
                        changed.NotifyOne();
                      }));
  for (;;) {
    if (Share share = ticket->TryAcquire()) return share;
    const MutexLock lock(mutex_);
    if (!woken) changed.WaitUntil(mutex_, Clock::now() + std::chrono::milliseconds(20));
    woken = false;
    TM_RETURN_IF_ERROR(still_wanted());
  }
}

ReadBudget::Share ReadBudget::MarkAllocated(Share share, int64_t bytes) {
  allocated_bytes_ += bytes;
  return {this, [share = std::move(share), bytes](ReadBudget* budget) mutable {
            budget->allocated_bytes_ -= bytes;
            share.reset();
          }};
}

bool ReadBudget::MayRead(int64_t bytes, bool is_first) const {
  const Load load = load_();
  const int64_t taken_bytes = load.request_bytes + reading_bytes_ - allocated_bytes_;
  return taken_bytes + bytes <= load.request_limit_bytes / 4 * 3 ||
         (is_first && reading_bytes_ <= bytes / 8 && !load.crowded());
}

void ReadBudget::Reconsider() {
  const MutexLock lock(mutex_);
  if (!waiting_.empty()) waiting_.front()();
}

size_t ReadBudget::waiting() const {
  const MutexLock lock(mutex_);
  return waiting_.size();
}

}  // namespace tensormill
