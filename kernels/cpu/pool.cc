#include "kernels/cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "kernels/cpu/simd/targets.h"

namespace tensormill::cpu {
namespace {

// About what it costs to wake a thread. It bridges the gap between one kernel and the next.
constexpr std::chrono::microseconds kSpinTime{40};
// A batch with fewer tasks than this for each thread is small.
constexpr int64_t kManyTasksEach = 3;

bool SpinUntil(absl::FunctionRef<bool()> ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    simd::Pause();
  }
  return true;
}

}  // namespace

// Its tasks are cut into regions, and a thread works through its own before it helps with the next.
// What it fetches ahead at the end of a task is then its own to use, and not another core's.
struct Pool::Batch {
  static constexpr int kMostRegions = 16;

  // Returns false if no task was left.
  bool RunOne(int& region) {
    // Whoever gets a ticket is sure to find a task.
    if (next.fetch_add(1, std::memory_order_relaxed) >= count) return false;
    const int64_t each = (count - 1) / regions + 1;
    for (;; region = (region + 1) % regions) {
      const int64_t taken = cursors[region].taken.fetch_add(1, std::memory_order_relaxed);
      const int64_t index = region * each + taken;
      if (taken >= each || index >= count) continue;
      if (!task(index)) next.store(count, std::memory_order_relaxed);
      return true;
    }
  }

  struct alignas(64) Cursor {
    std::atomic<int64_t> taken = 0;
  };

  const int64_t count;
  const Task task;
  const int regions;
  Batch* link = nullptr;
  std::atomic<int> helpers = 0;               // changes under mutex_
  alignas(64) std::atomic<int64_t> next = 0;  // ticket
  Cursor cursors[kMostRegions] = {};
};

void Pool::SpinThenLock() {
  if (mutex_.TryLock()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    simd::Pause();
    if (mutex_.TryLock()) return;
  }
  mutex_.Lock();
}

Pool::Pool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Work(); });
}

Pool::~Pool() {
  mutex_.Lock();
  closing_ = true;
  ++news_;
  mutex_.Unlock();
  work_arrived_.NotifyAll();
  for (std::thread& worker : workers_) worker.join();
}

void Pool::Run(int64_t count, Task task) {
  Batch batch{.count = count, .task = task, .regions = std::min(threads(), Batch::kMostRegions)};
  int region = 0;
  if (count <= 1 || workers_.empty()) {
    while (batch.RunOne(region)) continue;
    return;
  }

  mutex_.Lock();
  batch.link = batches_;
  batches_ = &batch;
  ++news_;
  mutex_.Unlock();
  // A small batch could be over before this thread had woken many, so helpers wake each other.
  if (count >= kManyTasksEach * threads()) {
    work_arrived_.NotifyAll();
  } else {
    work_arrived_.NotifyOne();
  }

  while (batch.RunOne(region)) continue;

  const auto alone = [&] { return batch.helpers.load(std::memory_order_relaxed) == 0; };
  SpinUntil(alone);
  mutex_.Lock();
  while (!alone()) helpers_left_.Wait(mutex_);
  Batch** link = &batches_;
  while (*link != &batch) link = &(*link)->link;
  *link = batch.link;
  mutex_.Unlock();
}

// Of the batches with tasks left, the one with the fewest helpers, and of those the newest.
Pool::Batch* Pool::Neediest() const {
  Batch* neediest = nullptr;
  for (Batch* batch = batches_; batch != nullptr; batch = batch->link) {
    if (batch->next.load(std::memory_order_relaxed) >= batch->count) continue;
    if (neediest == nullptr || batch->helpers < neediest->helpers) neediest = batch;
  }
  return neediest;
}

void Pool::Work() {
  pthread_setname_np(pthread_self(), "tensormill-cpu");
  mutex_.Lock();
  while (!closing_) {
    const uint64_t seen = news_;
    const auto has_news = [&] { return news_.load(std::memory_order_relaxed) != seen; };
    if (Batch* batch = Neediest()) {
      int region = ++batch->helpers % batch->regions;
      const bool wakes = batch->count - batch->next > 1;
      mutex_.Unlock();
      if (wakes) work_arrived_.NotifyOne();
      while (batch->RunOne(region) && !has_news()) continue;
      SpinThenLock();
      if (--batch->helpers == 0) helpers_left_.NotifyAll();
    } else {
      mutex_.Unlock();
      SpinUntil(has_news);
      SpinThenLock();
      while (!has_news()) work_arrived_.Wait(mutex_);
    }
  }
  mutex_.Unlock();
}

}  // namespace tensormill::cpu
