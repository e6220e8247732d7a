#include "kernels/gpu/staging.h"

#include <cstring>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

Staging::Staging(Health& health, vendor::Stream stream, char* pinned,
                 const std::array<vendor::Event, kSlots>& events)
    : health_(health), stream_(stream) {
  for (int i = 0; i < kSlots; ++i) {
    slots_[i].memory = pinned + i * kSlotBytes;
    slots_[i].transferred = events[i];
  }
}

vendor::Status Staging::Upload(void* device, const void* host, int64_t bytes) {
  char* pinned = nullptr;
  TM_GPU_TRY(Reserve(bytes, pinned));
  std::memcpy(pinned, host, bytes);
  return vendor::Copy(stream_, vendor::Direction::kToDevice, device, pinned, bytes);
}

vendor::Status Staging::Download(void* host, const void* device, int64_t bytes) {
  char* pinned = nullptr;
  TM_GPU_TRY(Reserve(bytes, pinned));
  slots_[current_].deliveries.push_back({host, pinned, bytes});
  return vendor::Copy(stream_, vendor::Direction::kToHost, pinned, device, bytes);
}

vendor::Status Staging::DeliverOlderSlots() {
  for (int age = 1; age < kSlots; ++age) {
    Slot& slot = slots_[(current_ + age) % kSlots];
    if (slot.deliveries.empty()) continue;
    TM_GPU_TRY(health_.Await(slot.transferred));
    Empty(slot);
  }
  return {};
}

void Staging::Reset() {
  for (Slot& slot : slots_) {
    slot.deliveries.clear();
    slot.used_bytes = 0;
  }
  current_ = 0;
}

vendor::Status Staging::Reserve(int64_t bytes, char*& pinned) {
  constexpr int64_t kAlignment = 256;
  if (slots_[current_].used_bytes + bytes > kSlotBytes) {
    TM_GPU_TRY(vendor::Record(stream_, slots_[current_].transferred));
    current_ = (current_ + 1) % kSlots;
    if (slots_[current_].used_bytes > 0) TM_GPU_TRY(health_.Await(slots_[current_].transferred));
    Empty(slots_[current_]);
  }
  Slot& slot = slots_[current_];
  pinned = slot.memory + slot.used_bytes;
  slot.used_bytes += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return {};
}

void Staging::Empty(Slot& slot) {
  for (const auto& [to, from, bytes] : slot.deliveries) std::memcpy(to, from, bytes);
  slot.deliveries.clear();
  slot.used_bytes = 0;
}

}  // namespace tensormill::gpu
