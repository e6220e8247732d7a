#include "server/engine/admission/admission.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

namespace tensormill {

Admission::Registration::~Registration() {
  const MutexLock lock(admission_.mutex_);
  admission_.streams_ -= streaming_ ? 1 : 0;
  admission_.callers_.erase(place_);
  if (admission_.callers_.empty()) admission_.emptied_.NotifyAll();
}

Admission::Admission(const AdmissionOptions& options, std::function<Load()> load)
    : options_(options), load_(std::move(load)) {}

absl::StatusOr<std::unique_ptr<Admission::Registration>> Admission::Register(
    const std::shared_ptr<Caller>& caller, bool streaming) {
  const MutexLock lock(mutex_);
  if (draining_) return absl::UnavailableError("the server is stopping");
  if (streaming && streams_ >= options_.max_streams) {
    return absl::ResourceExhaustedError(absl::StrCat("the server has ", options_.max_streams,
                                                     " streams open, which is its --max-streams"));
  }
  streams_ += streaming ? 1 : 0;
  return std::make_unique<Registration>(*this, callers_.insert(callers_.end(), caller), streaming);
}

size_t Admission::caller_count() const {
  const MutexLock lock(mutex_);
  return callers_.size();
}

absl::Status Admission::QueueIsFull() const {
  return absl::ResourceExhaustedError(absl::StrCat("the server is overloaded: ", options_.max_queue,
                                                   " requests are waiting to run"));
}

absl::StatusOr<std::shared_ptr<void>> Admission::ReservePrepared(int64_t bytes) {
  std::shared_ptr<void> held(this, [bytes](Admission* self) { self->prepared_bytes_ -= bytes; });
  const int64_t total = prepared_bytes_ += bytes;
  if (total <= options_.max_prepared_bytes) return held;
  return absl::ResourceExhaustedError(absl::StrCat("prepared requests would take over ",
                                                   options_.max_prepared_bytes,
                                                   " bytes, their share of the memory limit"));
}

std::vector<std::shared_ptr<Caller>> Admission::Callers() const {
  std::vector<std::shared_ptr<Caller>> open;
  const MutexLock lock(mutex_);
  open.reserve(callers_.size());
  for (const std::weak_ptr<Caller>& weak : callers_) {
    if (std::shared_ptr<Caller> caller = weak.lock()) open.push_back(std::move(caller));
  }
  return open;
}

Clock::duration Admission::ObserveHeap(int64_t unexplained_bytes) {
  unexplained_heap_bytes_ = unexplained_bytes;
  return shedder_.Look(unexplained_bytes, [this] { return Callers(); });
}

void Admission::Tick() {
  read_gate_.Tick(shedder_.congested());

  // A reply that is not being read harms nobody until its memory is needed.
  const int64_t refusals = load_().memory_refusals;
  if (std::exchange(memory_refusals_seen_, refusals) == refusals) return;
  const Clock::time_point long_ago = options_.now() - options_.stall;
  int count = 0;
  for (const auto& caller : Callers()) count += caller->CancelIfWritingSince(long_ago) ? 1 : 0;
  if (count > 0) {
    spdlog::warn("memory is short, so {} calls that left replies unread are cancelled", count);
  }
}

bool Admission::Drain(Clock::duration timeout) {
  const Clock::time_point until = Clock::now() + timeout;
  mutex_.Lock();
  draining_ = true;
  mutex_.Unlock();
  for (const std::shared_ptr<Caller>& caller : Callers()) caller->Drain();
  const MutexLock lock(mutex_);
  while (!callers_.empty() && emptied_.WaitUntil(mutex_, until)) {
  }
  return callers_.empty();
}

}  // namespace tensormill
