#include "kernels/gpu/staging.h"

#include <cstring>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

Staging::Staging(Waiter& waiter, char* pinned, const std::array<vendor::Event, kSlots>& events)
    : waiter_(waiter) {
  for (int i = 0; i < kSlots; ++i) {
    slots_[i].memory = pinned + i * kSlotBytes;
    slots_[i].transferred = events[i];
  }
}

vendor::Status Staging::Upload(vendor::Stream stream, void* device, const void* host,
                               int64_t bytes) {
  char* pinned = nullptr;
  TM_GPU_TRY(Reserve(stream, bytes, pinned));
  std::memcpy(pinned, host, bytes);
  return vendor::Copy(stream, vendor::Direction::kToDevice, device, pinned, bytes);
}

vendor::Status Staging::Download(vendor::Stream stream, void* host, const void* device,
                                 int64_t bytes) {
  char* pinned = nullptr;
  TM_GPU_TRY(Reserve(stream, bytes, pinned));
  slots_[current_].deliveries.push_back({host, pinned, bytes});
  return vendor::Copy(stream, vendor::Direction::kToHost, pinned, device, bytes);
}

vendor::Status Staging::DeliverOlderSlots() {
  for (int age = 1; age < kSlots; ++age) {
    Slot& slot = slots_[(current_ + age) % kSlots];
    if (slot.deliveries.empty()) continue;
    TM_GPU_TRY(waiter_.Await(slot.transferred));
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

vendor::Status Staging::Reserve(vendor::Stream stream, int64_t bytes, char*& pinned) {
  constexpr int64_t kAlignment = 256;
  const Slot& last = slots_[current_];
  if (last.used_bytes > 0 && (last.stream != stream || last.used_bytes + bytes > kSlotBytes)) {
    TM_GPU_TRY(vendor::Record(last.stream, last.transferred));
    current_ = (current_ + 1) % kSlots;
    if (slots_[current_].used_bytes > 0) TM_GPU_TRY(waiter_.Await(slots_[current_].transferred));
    Empty(slots_[current_]);
  }
  Slot& slot = slots_[current_];
  slot.stream = stream;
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
