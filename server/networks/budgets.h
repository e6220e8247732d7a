// What all workers share of the host: its cores and its memory.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <list>
#include <utility>
#include <vector>

#include "kernels/core/mutex.h"
#include "server/engine/deadline.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::networks {

// Thread-safe. Lets only so many workers run at once, and suspends the others. Those whose network
// has had the least time lately run, so a quick network interrupts a slow one, and two busy ones
// get half each.
class CpuSlots {
 public:
  // What the workers of one network have had.
  struct Share {
    CpuSlots& slots;
    double seconds = 0;
  };

  // For the length of one run or load. The process must not be reaped meanwhile.
  class Turn {
   public:
    Turn(Share& share, pid_t pid);
    Turn(const Turn&) = delete;
    ~Turn();

    // To be called often. False while the worker is suspended.
    bool Poll();

   private:
    friend class CpuSlots;

    CpuSlots& slots_;
    const pid_t pid_;
    // The slots' mutex guards these.
    Share& share_;
    bool running_ = true;
  };

  explicit CpuSlots(int slots) : slots_(slots) {}

 private:
  void CountTime() TM_REQUIRES(mutex_);
  void Choose() TM_REQUIRES(mutex_);

  const int slots_;
  Mutex mutex_;
  std::vector<Turn*> turns_ TM_GUARDED_BY(mutex_);
  Clock::time_point counted_until_ TM_GUARDED_BY(mutex_);
  double least_seconds_ TM_GUARDED_BY(mutex_) = 0;  // of those with a turn; it never falls
};

// Thread-safe. When the workers together grow past their limit, one has to go: one that is
// not needed, or else the one that has grown most since it loaded.
class MemoryBudget {
 public:
  enum class Need : uint8_t {
    kAlways,
    kOnceLoaded,  // as a new network's worker is, or a GPU's
    kNever,       // as a further copy is
  };

  // One worker's part, which also counts against the pool's limit.
  class Account {
   public:
    Account(MemoryBudget& budget, Need need);
    Account(const Account&) = delete;
    ~Account();

    // False if this worker has to go.
    bool Update(int64_t bytes);
    void MarkLoaded();
    int64_t bytes() const;

   private:
    friend class MemoryBudget;

    MemoryBudget& budget_;
    const Need need_;
    // The budget's mutex guards these.
    int64_t bytes_ = 0;
    int64_t loaded_bytes_ = -1;
    bool evicted_ = false;
  };

  MemoryBudget(int64_t limit_bytes, BufferPool& pool, std::function<int64_t()> resident_bytes)
      : limit_bytes_(limit_bytes), pool_(pool), resident_bytes_(std::move(resident_bytes)) {}

  // Less than was asked for, if that would leave requests under an eighth of the pool.
  int64_t limit_bytes() const;
  int64_t free_bytes() const { return limit_bytes() - pool_.usage().charged_bytes; }

 private:
  void EvictIfOver() TM_REQUIRES(mutex_);

  const int64_t limit_bytes_;
  BufferPool& pool_;
  const std::function<int64_t()> resident_bytes_;
  Mutex mutex_;
  std::list<Account*> accounts_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::networks
