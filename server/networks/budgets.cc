#include "server/networks/budgets.h"

#include <algorithm>
#include <csignal>

namespace tensormill::networks {
namespace {

// How far a network that runs may get ahead of one that waits.
constexpr double kSliceSeconds = 0.02;
// How far behind a network that has rested may start.
constexpr double kMaxCreditSeconds = 0.1;

}  // namespace

CpuSlots::Turn::Turn(Share& share, pid_t pid) : slots_(share.slots), pid_(pid), share_(share) {
  const MutexLock lock(slots_.mutex_);
  slots_.CountTime();
  share_.seconds = std::max(share_.seconds, slots_.least_seconds_ - kMaxCreditSeconds);
  slots_.turns_.push_back(this);
  slots_.Choose();
}

CpuSlots::Turn::~Turn() {
  const MutexLock lock(slots_.mutex_);
  slots_.CountTime();
  std::erase(slots_.turns_, this);
  if (!running_) kill(pid_, SIGCONT);
  slots_.Choose();
}

bool CpuSlots::Turn::Poll() {
  const MutexLock lock(slots_.mutex_);
  slots_.CountTime();
  slots_.Choose();
  return running_;
}

void CpuSlots::CountTime() {
  const Clock::time_point now = Clock::now();
  const double seconds = ToSeconds(now - std::exchange(counted_until_, now));
  if (turns_.empty()) return;
  for (Turn* turn : turns_) turn->share_.seconds += turn->running_ ? seconds : 0;
  const auto had = [](const Turn* turn) { return turn->share_.seconds; };
  least_seconds_ = std::max(least_seconds_, had(std::ranges::min(turns_, {}, had)));
  // Time on a slot that nobody else wanted is not held against a network.
  if (std::ssize(turns_) > slots_) return;
  for (Turn* turn : turns_)
    turn->share_.seconds = std::min(had(turn), least_seconds_ + kSliceSeconds);
}

void CpuSlots::Choose() {
  std::ranges::stable_sort(turns_, {}, [](const Turn* turn) {
    return turn->share_.seconds - (turn->running_ ? kSliceSeconds : 0);
  });
  for (int place = 0; Turn * turn : turns_) {
    const bool runs = place++ < slots_;
    if (std::exchange(turn->running_, runs) != runs) kill(turn->pid_, runs ? SIGCONT : SIGSTOP);
  }
}

MemoryBudget::Account::Account(MemoryBudget& budget, Need need) : budget_(budget), need_(need) {
  const MutexLock lock(budget_.mutex_);
  budget_.accounts_.push_back(this);
}

MemoryBudget::Account::~Account() {
  const MutexLock lock(budget_.mutex_);
  budget_.accounts_.remove(this);
  budget_.pool_.Charge(-bytes_);
}

bool MemoryBudget::Account::Update(int64_t bytes) {
  const MutexLock lock(budget_.mutex_);
  const int64_t growth = bytes - std::exchange(bytes_, bytes);
  budget_.pool_.Charge(growth);
  if (growth > 0) budget_.EvictIfOver();
  return !evicted_;
}

void MemoryBudget::Account::MarkLoaded() {
  const MutexLock lock(budget_.mutex_);
  loaded_bytes_ = bytes_;
}

int64_t MemoryBudget::Account::bytes() const {
  const MutexLock lock(budget_.mutex_);
  return bytes_;
}

int64_t MemoryBudget::limit_bytes() const {
  return std::min(limit_bytes_, pool_.limit_bytes() / 8 * 7 - resident_bytes_());
}

void MemoryBudget::EvictIfOver() {
  const auto rank = [](const Account* account) {
    const bool loading = account->loaded_bytes_ < 0;
    return std::pair(
        account->need_ == Need::kNever || (loading && account->need_ == Need::kOnceLoaded),
        loading ? 0 : account->bytes_ - account->loaded_bytes_);
  };
  int64_t total_bytes = 0;
  Account* first_to_go = nullptr;
  for (Account* account : accounts_) {
    if (account->evicted_) continue;
    total_bytes += account->bytes_;
    if (first_to_go == nullptr || rank(account) > rank(first_to_go)) first_to_go = account;
  }
  if (first_to_go != nullptr && total_bytes > limit_bytes()) first_to_go->evicted_ = true;
}

}  // namespace tensormill::networks
