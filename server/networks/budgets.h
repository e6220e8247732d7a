// What all workers share of the host: its cores and its memory.
#pragma once

#include <cstdint>
#include <list>

#include "kernels/core/mutex.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::networks {

// Thread-safe. Slots go to those who ask in the order that they ask.
class CpuSlots {
 public:
  explicit CpuSlots(int slots) : admitted_(slots) {}

  void Acquire();
  void Release();
  bool contended() const;

 private:
  mutable Mutex mutex_;
  CondVar released_;
  int64_t next_ticket_ TM_GUARDED_BY(mutex_) = 0;
  int64_t admitted_ TM_GUARDED_BY(mutex_);  // tickets below this have had a slot
};

// Thread-safe. When the workers together pass the limit, one has to go: one that is still loading,
// or else the one that has grown most since it loaded.
class MemoryBudget {
 public:
  // One worker's part, which also counts against the pool's limit.
  class Account {
   public:
    explicit Account(MemoryBudget& budget);
    Account(const Account&) = delete;
    ~Account();

    // False if this worker has to go.
    bool Update(int64_t bytes);
    void MarkLoaded();
    int64_t bytes() const;

   private:
    friend class MemoryBudget;

    MemoryBudget& budget_;
    // The budget's mutex guards these.
    int64_t bytes_ = 0;
    int64_t loaded_bytes_ = -1;
    bool evicted_ = false;
  };

  MemoryBudget(int64_t limit_bytes, BufferPool& pool) : limit_bytes_(limit_bytes), pool_(pool) {}

 private:
  void EvictIfOver() TM_REQUIRES(mutex_);

  const int64_t limit_bytes_;
  BufferPool& pool_;
  Mutex mutex_;
  std::list<Account*> accounts_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::networks
