// Moves plain host memory to and from a device through a ring of pinned slots, so that the CPU
// fills or empties one slot while the device transfers another.
//
// Only the calling thread touches the plain memory. So nothing is written to it after a job has
// given up on a hung device, and a fault on it is raised in that thread.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/gpu/waiter.h"

namespace tensormill::gpu {

class Staging {
 public:
  static constexpr int kSlots = 4;
  static constexpr int64_t kSlotBytes = int64_t{1} << 20;
  static constexpr int64_t kBytes = kSlots * kSlotBytes;

  // Borrows everything. `pinned` has kBytes.
  Staging(Waiter& waiter, char* pinned, const std::array<vendor::Event, kSlots>& events);

  // Each moves at most kSlotBytes. A download reaches `host` in a later call, or in Deliver.
  vendor::Status Upload(vendor::Stream stream, void* device, const void* host, int64_t bytes);
  vendor::Status Download(vendor::Stream stream, void* host, const void* device, int64_t bytes);

  // Delivers the downloads of all slots but the newest, each as soon as it has arrived.
  vendor::Status DeliverOlderSlots();
  // Delivers the rest. The streams must be idle.
  void Deliver() { Empty(slots_[current_]); }
  // Forgets all transfers. The streams must be idle, or never be used again.
  void Reset();

 private:
  struct Delivery {
    void* to;
    const char* from;
    int64_t bytes;
  };
  struct Slot {
    char* memory = nullptr;
    vendor::Event transferred = nullptr;  // recorded when the ring moves on
    vendor::Stream stream = nullptr;      // of all its transfers
    int64_t used_bytes = 0;
    std::vector<Delivery> deliveries;
  };

  vendor::Status Reserve(vendor::Stream stream, int64_t bytes, char*& pinned);
  static void Empty(Slot& slot);

  Waiter& waiter_;
  std::array<Slot, kSlots> slots_;
  int current_ = 0;
};

}  // namespace tensormill::gpu
