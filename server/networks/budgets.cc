#include "server/networks/budgets.h"

#include <utility>

namespace tensormill::networks {

void CpuSlots::Acquire() {
  const MutexLock lock(mutex_);
  const int64_t ticket = next_ticket_++;
  while (ticket >= admitted_) released_.Wait(mutex_);
}

void CpuSlots::Release() {
  const MutexLock lock(mutex_);
  ++admitted_;
  released_.NotifyAll();
}

bool CpuSlots::contended() const {
  const MutexLock lock(mutex_);
  return next_ticket_ > admitted_;
}

MemoryBudget::Account::Account(MemoryBudget& budget) : budget_(budget) {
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
  budget_.pool_.Charge(bytes - std::exchange(bytes_, bytes));
  budget_.EvictIfOver();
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

void MemoryBudget::EvictIfOver() {
  const auto rank = [](const Account* account) {
    return std::pair(account->loaded_bytes_ < 0, account->bytes_ - account->loaded_bytes_);
  };
  int64_t total_bytes = 0;
  Account* first_to_go = nullptr;
  for (Account* account : accounts_) {
    if (account->evicted_) continue;
    total_bytes += account->bytes_;
    if (first_to_go == nullptr || rank(account) > rank(first_to_go)) first_to_go = account;
  }
  if (total_bytes > limit_bytes_) first_to_go->evicted_ = true;
}

}  // namespace tensormill::networks
