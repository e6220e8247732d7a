// What a kernel is given besides its plan: threads, workspace, and word of when to stop.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "kernels/core/job.h"
#include "kernels/core/mutex.h"
#include "kernels/cpu/pool.h"

namespace tensormill::cpu {

// Moving fewer bytes than this takes less time than waking another thread.
inline constexpr int64_t kMinParallelBytes = 384 << 10;

// Short enough to stop or move on promptly.
inline constexpr int64_t kMaxTaskBytes = 1 << 20;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

// Where part `index` begins when `count` items are cut into `parts` nearly equal parts.
constexpr int64_t PartBegin(int64_t count, int64_t parts, int64_t index) {
  return count / parts * index + (index < count % parts ? index : count % parts);
}

class Context {
 public:
  Context(Pool& pool, const Job& job) : pool_(pool), job_(job) {}

  int threads() const { return pool_.threads(); }
  char* workspace() const { return static_cast<char*>(job_.workspace); }

  // Covers [0, count) with calls of `body(begin, end)`, on several threads if there is enough to
  // do. An item takes about as long as moving `item_bytes`. Returns early if the job is to stop.
  void ParallelFor(int64_t count, int64_t item_bytes,
                   absl::FunctionRef<void(int64_t, int64_t)> body) {
    ParallelFor(count, item_bytes, kMaxTaskBytes, body);
  }
  // For a body that is costly to start, and so wants ranges of more than kMaxTaskBytes.
  void ParallelFor(int64_t count, int64_t item_bytes, int64_t max_task_bytes,
                   absl::FunctionRef<void(int64_t, int64_t)> body);

  // Asks the job. An item that can take long calls this about once a megabyte.
  bool ShouldStop();
  // Whether ShouldStop has ever said so, in which case results are incomplete.
  bool stopped() const { return stopped_.load(std::memory_order_relaxed); }
  // From now on nothing stops.
  void Commit() { committed_ = true; }

  // Fails the job once this kernel has ended. Of several, the one at the lowest position is kept.
  void NoteBadIndex(const IndexFault& fault) TM_EXCLUDES(mutex_);
  std::optional<IndexFault> bad_index() TM_EXCLUDES(mutex_);
  // Likewise, but only for the thread that was given the kernel.
  void NoteBadFile(std::string why) { bad_file_ = std::move(why); }
  const std::string& bad_file() const { return bad_file_; }

 private:
  Pool& pool_;
  const Job& job_;
  bool committed_ = false;
  std::atomic<bool> stopped_ = false;
  std::string bad_file_;
  Mutex mutex_;
  std::optional<IndexFault> bad_index_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::cpu
