#include "kernels/cpu/context.h"

#include <algorithm>

namespace tensormill::cpu {
namespace {

// Long enough for the prefetchers to get going.
constexpr int64_t kMinTaskBytes = 64 << 10;
// Threads start late and run unevenly, so each gets several tasks.
constexpr int64_t kTasksPerThread = 12;

}  // namespace

void Context::ParallelFor(int64_t count, int64_t item_bytes, int64_t max_task_bytes,
                          absl::FunctionRef<void(int64_t, int64_t)> body) {
  int64_t total_bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &total_bytes)) total_bytes = INT64_MAX;
  if (total_bytes < kMinParallelBytes) return body(0, count);

  const int64_t task_bytes =
      std::clamp(total_bytes / (kTasksPerThread * threads()), kMinTaskBytes, max_task_bytes);
  const int64_t items = std::max<int64_t>(task_bytes / item_bytes, 1);
  pool_.Run(CeilDiv(count, items), [&](int64_t task) {
    if (ShouldStop()) return false;
    body(task * items, std::min(count, (task + 1) * items));
    return true;
  });
}

bool Context::ShouldStop() {
  if (committed_ || job_.should_stop == nullptr) return false;
  if (!stopped() && job_.should_stop(job_.context)) stopped_.store(true, std::memory_order_relaxed);
  return stopped();
}

void Context::NoteBadIndex(const IndexFault& fault) {
  const MutexLock lock(mutex_);
  if (!bad_index_ || fault.position < bad_index_->position) bad_index_ = fault;
}

std::optional<IndexFault> Context::bad_index() {
  const MutexLock lock(mutex_);
  return bad_index_;
}

}  // namespace tensormill::cpu
