// Segments that carry ordinary arrays. They are reused, because making one and having the server
// map it costs several times more than filling it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "client/cpp/internal/segment.h"
#include "kernels/core/mutex.h"

namespace tensormill::client::internal {

// Thread-safe.
class StagingPool : public std::enable_shared_from_this<StagingPool> {
 public:
  // A segment of at least `bytes`, or null if there is no room. Dropping it puts it back in the
  // pool, unless it was retired. It may outlive the pool.
  std::shared_ptr<Segment> Borrow(int64_t bytes) TM_EXCLUDES(mutex_);
  // Whether so much is on loan that a result should be copied out instead of keeping its segment.
  bool Crowded() const TM_EXCLUDES(mutex_);

 private:
  std::shared_ptr<Segment> TakeIdle(int64_t bytes) TM_REQUIRES(mutex_);
  void DropIdle() TM_EXCLUDES(mutex_);
  void Return(std::shared_ptr<Segment> segment) TM_EXCLUDES(mutex_);

  // No segment is dropped while this is held, since that waits for the server.
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<Segment>> idle_ TM_GUARDED_BY(mutex_);  // longest unused first
  int64_t idle_bytes_ TM_GUARDED_BY(mutex_) = 0;
  size_t lent_count_ TM_GUARDED_BY(mutex_) = 0;
  int64_t lent_bytes_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill::client::internal
