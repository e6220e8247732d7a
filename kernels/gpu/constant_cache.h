// The constants of a stream's latest plans, which stay on the device. A kernel that follows an
// upload starts several microseconds later, which is as long as a small one runs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/core/job.h"

namespace tensormill::gpu {

class ConstantCache {
 public:
  static constexpr int kSlots = 8;
  static constexpr int64_t kSlotBytes = 32 << 10;
  static constexpr int64_t kDeviceBytes = kSlots * kSlotBytes;

  struct Slot {
    char* device = nullptr;
    std::string bytes;
    bool uploaded = false;  // set once a job that uploads them has succeeded
    uint64_t last_use = 0;
  };

  // Borrows kDeviceBytes.
  void Open(char* device) {
    for (int i = 0; i < kSlots; ++i) slots_[i].device = device + i * kSlotBytes;
  }

  static bool Takes(const Buffer& buffer) {
    return buffer.constant && buffer.use == BufferUse::kInput && buffer.bytes <= kSlotBytes;
  }

  // The slot that has this buffer's bytes, or is to get them.
  Slot& SlotFor(const Buffer& buffer) {
    const std::string_view bytes(static_cast<const char*>(buffer.data), buffer.bytes);
    auto slot = std::ranges::find(slots_, bytes, &Slot::bytes);
    if (slot == slots_.end()) {
      slot = std::ranges::min_element(slots_, {}, &Slot::last_use);
      slot->bytes = bytes;
      slot->uploaded = false;
    }
    slot->last_use = ++uses_;
    return *slot;
  }

 private:
  std::array<Slot, kSlots> slots_;
  uint64_t uses_ = 0;
};

}  // namespace tensormill::gpu
