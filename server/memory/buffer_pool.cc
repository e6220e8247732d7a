#include "server/memory/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tensormill {
namespace {

constexpr int64_t kAlignment = 64;
// Up to here malloc reuses memory as well as the pool would.
constexpr int64_t kMaxHeapBytes = 64 << 10;

// Eight sizes to each doubling, so that similar requests share blocks and waste an eighth at most.
int64_t Capacity(int64_t bytes) {
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  const int64_t step = bytes <= kMaxHeapBytes ? kAlignment : eighth;
  return (std::max<int64_t>(bytes, 1) + step - 1) / step * step;
}

std::byte* Allocate(int64_t capacity) {
  if (capacity <= kMaxHeapBytes) {
    return static_cast<std::byte*>(std::aligned_alloc(kAlignment, capacity));
  }
  void* data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, capacity, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

}  // namespace

void Block::Return::operator()(std::byte* data) const { pool->Give(data, bytes); }

BufferPool::~BufferPool() { Unmap(idle_); }

absl::StatusOr<Block> BufferPool::Take(int64_t bytes) {
  const int64_t capacity = Capacity(bytes);
  IdleBlocks evicted;
  {
    const MutexLock lock(mutex_);
    const int64_t kept_bytes = capacity > kMaxHeapBytes ? limit_bytes_ / 64 : 0;
    if (capacity > limit_bytes_ - kept_bytes - usage_.used_bytes) {
      usage_.refusals += capacity <= limit_bytes_ - kept_bytes ? 1 : 0;
      return absl::ResourceExhaustedError(
          absl::StrCat("no room for ", bytes, " bytes: ", usage_.used_bytes,
                       " are in use and the memory limit is ", limit_bytes_));
    }
    usage_.used_bytes += capacity;
    if (capacity <= kMaxHeapBytes) usage_.heap_bytes += capacity;
    if (const auto [first, end] = idle_.equal_range(capacity); first != end) {
      usage_.idle_bytes -= capacity;
      return Block(idle_.extract(std::prev(end)).mapped().data, {this, bytes});
    }
    evicted = EvictToLimit();
  }
  Unmap(evicted);
  if (std::byte* data = Allocate(capacity)) return Block(data, {this, bytes});
  const MutexLock lock(mutex_);
  usage_.used_bytes -= capacity;
  if (capacity <= kMaxHeapBytes) usage_.heap_bytes -= capacity;
  return absl::ResourceExhaustedError(absl::StrCat("the system has no room for ", bytes, " bytes"));
}

absl::StatusOr<Block> BufferPool::Copy(std::string_view bytes) {
  absl::StatusOr<Block> block = Take(std::ssize(bytes));
  if (block.ok()) std::ranges::copy(bytes, reinterpret_cast<char*>(block->data()));
  return block;
}

void BufferPool::Charge(int64_t bytes) {
  IdleBlocks evicted;
  {
    const MutexLock lock(mutex_);
    usage_.used_bytes += bytes;
    usage_.charged_bytes += bytes;
    evicted = EvictToLimit();
  }
  Unmap(evicted);
}

BufferPool::IdleBlocks BufferPool::EvictToLimit() {
  IdleBlocks evicted;
  while (!idle_.empty() && usage_.used_bytes + usage_.idle_bytes > limit_bytes_) {
    usage_.idle_bytes -= evicted.insert(idle_.extract(std::prev(idle_.end())))->first;
  }
  return evicted;
}

void BufferPool::Give(std::byte* data, int64_t bytes) {
  const int64_t capacity = Capacity(bytes);
  const bool pooled = capacity > kMaxHeapBytes;
  if (!pooled) std::free(data);
  const MutexLock lock(mutex_);
  usage_.used_bytes -= capacity;
  if (!pooled) usage_.heap_bytes -= capacity;
  if (pooled) usage_.idle_bytes += idle_.emplace(capacity, Idle{data, false})->first;
}

void BufferPool::Trim() {
  IdleBlocks stale;
  {
    const MutexLock lock(mutex_);
    for (auto block = idle_.begin(); block != idle_.end();) {
      if (std::exchange(block->second.stale, true)) {
        usage_.idle_bytes -= stale.insert(idle_.extract(block++))->first;
      } else {
        ++block;
      }
    }
  }
  Unmap(stale);
}

BufferPool::Usage BufferPool::usage() const {
  const MutexLock lock(mutex_);
  return usage_;
}

void BufferPool::Unmap(const IdleBlocks& blocks) {
  for (const auto& [capacity, block] : blocks) munmap(block.data, capacity);
}

}  // namespace tensormill
