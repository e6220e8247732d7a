// Waits for a device's events. It polls, since neither runtime has a wait with a time limit.
#pragma once

#include <chrono>

#include "kernels/gpu/health.h"
#include "kernels/gpu/vendor/status.h"

namespace tensormill::gpu {

// Used by one thread at a time. A wait polls without pause for as long as a small job takes, and
// then between sleeps that grow with it.
class Waiter {
 public:
  explicit Waiter(Health& health) : health_(health) {}

  // Waking from a sleep takes as long as a kernel over 100 MB. So a job that `may_spin` does not
  // sleep in its first few milliseconds, and offers its core to other threads instead.
  void BeginJob(bool may_spin);

  // Fails only if the device is lost, which a fault or a hang in this wait brings about.
  vendor::Status Await(vendor::Event event);

 private:
  Health& health_;
  std::chrono::steady_clock::time_point spin_until_;
};

}  // namespace tensormill::gpu
