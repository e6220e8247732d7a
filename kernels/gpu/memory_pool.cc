#include "kernels/gpu/memory_pool.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>
#include <vector>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

MemoryPool::MemoryPool(Health& health, const Options& options)
    : health_(health), options_(options), releaser_([this] { ReleaseUntilClosed(); }) {}

MemoryPool::~MemoryPool() {
  {
    const MutexLock lock(mutex_);
    closing_ = true;
  }
  changed_.NotifyOne();
  releaser_.join();
  Release(Clock::time_point::max());
}

// Eight sizes to each doubling: requests of similar shapes share blocks, and waste at most 12.5%.
int64_t MemoryPool::BlockBytes(int64_t bytes) const {
  bytes = std::max<int64_t>(bytes, 1);
  if (options_.exact_sizes) return bytes;
  const auto step = std::max<int64_t>(std::bit_floor<uint64_t>(bytes) / 8, 512);
  return (bytes + step - 1) / step * step;
}

// Takes the newest, which lets the surplus of a burst grow old.
void* MemoryPool::TakeIdle(int64_t block_bytes) {
  const MutexLock lock(mutex_);
  const auto [first, last] = idle_by_size_.equal_range(block_bytes);
  if (first == last) return nullptr;
  const auto entry = std::prev(last);
  void* data = entry->second->data;
  idle_bytes_ -= block_bytes;
  idle_.erase(entry->second);
  idle_by_size_.erase(entry);
  return data;
}

vendor::Status MemoryPool::Allocate(int64_t bytes, void*& data) {
  constexpr vendor::Status kLost{vendor::Status::kFailed, "the device has left service"};
  if (health_.lost()) return kLost;
  const int64_t block_bytes = BlockBytes(bytes);
  data = TakeIdle(block_bytes);
  if (data != nullptr) return {};

  vendor::Status status = vendor::AllocateDevice(block_bytes, data);
  if (status.code == vendor::Status::kOutOfMemory) {
    Release(Clock::time_point::max());
    status = health_.lost() ? kLost : vendor::AllocateDevice(block_bytes, data);
  }
  // A working device has no other reason to refuse.
  if (status.code == vendor::Status::kFailed) health_.Lose(status.text);
  TM_GPU_TRY(status);
  held_bytes_ += block_bytes;
  const MutexLock lock(mutex_);
  sizes_[data] = block_bytes;
  return {};
}

void MemoryPool::Free(void* data) {
  if (health_.lost()) return;
  const MutexLock lock(mutex_);
  const int64_t bytes = sizes_.at(data);
  idle_by_size_.emplace(bytes, idle_.insert(idle_.end(), {data, bytes, Clock::now()}));
  idle_bytes_ += bytes;
  if (idle_bytes_ > options_.idle_limit_bytes) changed_.NotifyOne();
}

void MemoryPool::Release(Clock::time_point cutoff) {
  const MutexLock releasing(release_mutex_);
  std::vector<void*> blocks;
  int64_t bytes = 0;
  {
    const MutexLock lock(mutex_);
    while (!idle_.empty() &&
           (idle_.front().since < cutoff || idle_bytes_ > options_.idle_limit_bytes)) {
      const IdleBlock& oldest = idle_.front();
      blocks.push_back(oldest.data);
      bytes += oldest.bytes;
      idle_bytes_ -= oldest.bytes;
      sizes_.erase(oldest.data);
      idle_by_size_.erase(idle_by_size_.lower_bound(oldest.bytes));
      idle_.pop_front();
    }
  }
  if (blocks.empty()) return;
  health_.CallBlocking([blocks = std::move(blocks)] {
    for (void* data : blocks) vendor::FreeDevice(data);
  });
  if (!health_.lost()) held_bytes_ -= bytes;
}

void MemoryPool::ReleaseUntilClosed() {
  for (;;) {
    {
      const Clock::time_point next = Clock::now() + options_.idle_lifetime / 4;
      const MutexLock lock(mutex_);
      while (!closing_ && idle_bytes_ <= options_.idle_limit_bytes) {
        if (!changed_.WaitUntil(mutex_, next)) break;
      }
      if (closing_) return;
    }
    Release(Clock::now() - options_.idle_lifetime);
  }
}

}  // namespace tensormill::gpu
