// Host memory for tensors, under one limit. Large blocks are kept for reuse, because faulting in
// fresh pages takes longer than most kernels do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"

namespace tensormill {

class BufferPool;

// Memory aligned to 64 that holds arbitrary bytes at first. It must not outlive its pool.
class Block {
 public:
  Block() = default;

  std::byte* data() const { return data_.get(); }
  int64_t bytes() const { return data_ ? data_.get_deleter().bytes : 0; }
  std::string_view view() const {
    return {reinterpret_cast<const char*>(data()), static_cast<size_t>(bytes())};
  }

 private:
  friend class BufferPool;
  struct Return {
    BufferPool* pool;
    int64_t bytes;
    void operator()(std::byte* data) const;
  };

  Block(std::byte* data, Return owner) : data_(data, owner) {}

  std::unique_ptr<std::byte, Return> data_;
};

// Thread-safe. Blocks in use and idle ones together never pass the limit.
class BufferPool {
 public:
  struct Usage {
    int64_t used_bytes;
    int64_t idle_bytes;
    int64_t refusals;    // how often blocks in use have left no room for one that would fit alone
    int64_t heap_bytes;  // of the blocks in use, those that are small enough to come from malloc
    int64_t charged_bytes;  // the part of `used_bytes` that came by Charge
  };

  explicit BufferPool(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}
  ~BufferPool();

  // Never waits: RESOURCE_EXHAUSTED if the blocks in use leave no room. Large blocks leave a 64th
  // of the limit, so that they cannot keep out small requests.
  absl::StatusOr<Block> Take(int64_t bytes);
  // Takes a block that has these bytes.
  absl::StatusOr<Block> Copy(std::string_view bytes);

  // Counts memory that is held elsewhere, or with a negative number no longer counts it. It cannot
  // be refused, so blocks in use may have to end before the limit holds again.
  void Charge(int64_t bytes);

  // Gives the system every block that has been idle since the call before this one.
  void Trim();

  int64_t limit_bytes() const { return limit_bytes_; }
  Usage usage() const;

 private:
  friend class Block;
  struct Idle {
    std::byte* data;
    bool stale;
  };
  using IdleBlocks = std::multimap<int64_t, Idle>;  // by capacity; the latest comes last

  void Give(std::byte* data, int64_t bytes);
  IdleBlocks EvictToLimit() TM_REQUIRES(mutex_);
  static void Unmap(const IdleBlocks& blocks);

  const int64_t limit_bytes_;
  mutable Mutex mutex_;
  Usage usage_ TM_GUARDED_BY(mutex_){};
  IdleBlocks idle_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill
