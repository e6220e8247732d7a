// Keeps the values that were used last, by keys of bytes, within a bound on their memory.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "kernels/core/mutex.h"

namespace tensormill {

// Thread-safe. Values are copied out, so they should be handles.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  std::optional<Value> Find(std::string_view key) {
    const MutexLock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // A value that would push out over a quarter of the others is not kept.
  void Insert(std::string_view key, Value value, int64_t value_bytes) {
    const int64_t bytes = value_bytes + std::ssize(key) + 2 * int64_t{sizeof(Entry)};
    const MutexLock lock(mutex_);
    if (bytes > limit_bytes_ / 4 || index_.contains(key)) return;
    entries_.push_front({std::string(key), std::move(value), bytes});
    index_.emplace(entries_.front().key, entries_.begin());
    for (bytes_ += bytes; bytes_ > limit_bytes_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes;
      index_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    int64_t bytes;
  };

  const int64_t limit_bytes_;
  Mutex mutex_;
  std::list<Entry> entries_ TM_GUARDED_BY(mutex_);  // the latest first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_
      TM_GUARDED_BY(mutex_);
  int64_t bytes_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill
