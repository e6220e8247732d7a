// The numbers by which a direct connection knows its prepared requests, or its attached segments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace tensormill::client::internal {

// Gives keys the numbers from 1 to kMax. Once all are taken, the longest unused changes hands.
template <typename Key, int kMax>
class Numbering {
 public:
  // 0 if it has none.
  uint16_t Find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return 0;
    found->second.last_use = ++uses_;
    return found->second.number;
  }

  uint16_t Add(const Key& key) {
    if (entries_.size() == kMax) {
      const auto last_use = [](const auto& entry) { return entry.second.last_use; };
      Remove(std::ranges::min_element(entries_, {}, last_use)->second.number);
    }
    if (free_.empty()) free_.push_back(entries_.size() + 1);
    const uint16_t number = free_.back();
    free_.pop_back();
    entries_[key] = {number, ++uses_};
    return number;
  }

  void Remove(uint16_t number) {
    const auto has_it = [number](const auto& entry) { return entry.second.number == number; };
    if (std::erase_if(entries_, has_it) > 0) free_.push_back(number);
  }

 private:
  struct Entry {
    uint16_t number;
    uint64_t last_use;
  };

  std::unordered_map<Key, Entry> entries_;
  std::vector<uint16_t> free_;
  uint64_t uses_ = 0;
};

}  // namespace tensormill::client::internal
