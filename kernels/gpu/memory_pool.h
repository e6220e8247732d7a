// A device's memory. Blocks are kept for reuse, since taking one from the runtime is slow and
// giving one back waits for every stream.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <thread>
#include <unordered_map>

#include "kernels/core/mutex.h"
#include "kernels/gpu/health.h"
#include "kernels/gpu/vendor/status.h"

namespace tensormill::gpu {

// Thread-safe. Once the device is lost, no block is handed out or given back to the runtime.
class MemoryPool {
 public:
  // A thread gives back the blocks that have been idle for too long, and the oldest of those over
  // the limit.
  struct Options {
    int64_t idle_limit_bytes = 0;
    std::chrono::milliseconds idle_lifetime{10'000};
    bool exact_sizes = false;  // no rounding up, so that a memory checker sees every overrun
  };

  MemoryPool(Health& health, const Options& options);
  ~MemoryPool();

  // Aligned to 256. The caller's thread must have chosen the device.
  vendor::Status Allocate(int64_t bytes, void*& data);
  // No queued work may still use the block.
  void Free(void* data);

  // Idle blocks included.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct IdleBlock {
    void* data;
    int64_t bytes;
    Clock::time_point since;
  };

  int64_t BlockBytes(int64_t bytes) const;
  void* TakeIdle(int64_t block_bytes);
  // Gives back idle blocks, oldest first, until none is from before `cutoff` and the rest fit.
  void Release(Clock::time_point cutoff) TM_EXCLUDES(release_mutex_, mutex_);
  void ReleaseUntilClosed();

  Health& health_;
  const Options options_;
  std::atomic<int64_t> held_bytes_ = 0;

  Mutex release_mutex_;  // held while blocks are on their way back; taken before `mutex_`
  Mutex mutex_;
  CondVar changed_;
  std::unordered_map<void*, int64_t> sizes_ TM_GUARDED_BY(mutex_);  // of every block
  std::list<IdleBlock> idle_ TM_GUARDED_BY(mutex_);                 // oldest first
  // Blocks of one size are oldest first too.
  std::multimap<int64_t, std::list<IdleBlock>::iterator> idle_by_size_ TM_GUARDED_BY(mutex_);
  int64_t idle_bytes_ TM_GUARDED_BY(mutex_) = 0;
  bool closing_ TM_GUARDED_BY(mutex_) = false;
  std::thread releaser_;
};

}  // namespace tensormill::gpu
