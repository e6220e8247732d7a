#include "client/cpp/internal/staging_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "client/cpp/internal/memfd.h"

namespace tensormill::client::internal {
namespace {

// The server keeps a mapping of each segment, so both their number and their size are bounded.
constexpr size_t kMaxSegments = 64;
constexpr size_t kCrowdedSegments = 16;
constexpr int64_t kMaxIdleBytes = int64_t{512} << 20;

// At most an eighth more, so that sizes which vary a little share segments.
int64_t RoundUp(int64_t bytes) {
  const auto unit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes) / 8 | 4096));
  return (bytes + unit - 1) / unit * unit;
}

std::shared_ptr<Segment> CreateSpare(int64_t bytes) {
  if (!Segment::HasDescriptorToSpare() || !HasSpareRoom(bytes)) return nullptr;
  const std::shared_ptr<Segment> segment = Segment::Create(bytes).value_or(nullptr);
  return segment != nullptr && segment->usable() ? segment : nullptr;
}

}  // namespace

std::shared_ptr<Segment> StagingPool::Borrow(int64_t bytes) {
  std::shared_ptr<Segment> segment;
  {
    const MutexLock lock(mutex_);
    if (lent_count_ >= kMaxSegments) return nullptr;
    segment = TakeIdle(bytes);
  }
  if (segment == nullptr) segment = CreateSpare(RoundUp(bytes));
  if (segment == nullptr) {
    DropIdle();
    segment = CreateSpare(bytes);
  }
  if (segment == nullptr) return nullptr;

  const MutexLock lock(mutex_);
  ++lent_count_;
  lent_bytes_ += segment->bytes();
  return {segment.get(), [segment, weak_pool = weak_from_this()](Segment*) mutable {
            std::shared_ptr<Segment> returned = std::move(segment);
            // In a child of fork(), the pool's lock may be held by a thread that is not there.
            if (returned->inherited()) return;
            if (const auto pool = weak_pool.lock()) pool->Return(std::move(returned));
          }};
}

bool StagingPool::Crowded() const {
  const MutexLock lock(mutex_);
  return lent_count_ > kCrowdedSegments || lent_bytes_ > kMaxIdleBytes;
}

// The most recently used of the right size, which is the likeliest to be in cache.
std::shared_ptr<Segment> StagingPool::TakeIdle(int64_t bytes) {
  const auto fits = std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& segment) {
    return segment->bytes() >= bytes && segment->bytes() <= 2 * bytes;
  });
  if (fits == idle_.rend()) return nullptr;
  std::shared_ptr<Segment> segment = std::move(*fits);
  idle_.erase(std::next(fits).base());
  idle_bytes_ -= segment->bytes();
  return segment;
}

void StagingPool::DropIdle() {
  std::vector<std::shared_ptr<Segment>> dropped;
  const MutexLock lock(mutex_);
  dropped.swap(idle_);
  idle_bytes_ = 0;
}

void StagingPool::Return(std::shared_ptr<Segment> segment) {
  segment->set_holds_result(false);
  std::vector<std::shared_ptr<Segment>> dropped;
  const MutexLock lock(mutex_);
  --lent_count_;
  lent_bytes_ -= segment->bytes();
  if (!segment->usable() || segment->bytes() > kMaxIdleBytes) return;
  idle_bytes_ += segment->bytes();
  idle_.push_back(std::move(segment));
  while (idle_.size() > kMaxSegments || idle_bytes_ > kMaxIdleBytes) {
    idle_bytes_ -= idle_.front()->bytes();
    dropped.push_back(std::move(idle_.front()));
    idle_.erase(idle_.begin());
  }
}

}  // namespace tensormill::client::internal
