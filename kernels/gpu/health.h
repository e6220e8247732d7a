// Whether a device is in service, and the two ways to wait for one that may have hung.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <string>

#include "kernels/gpu/vendor/status.h"

namespace tensormill::gpu {

// Thread-safe. A wait that outlasts `hang_seconds` takes the device out of service, and every wait
// fails soon after the device has left it.
class Health {
 public:
  Health(int ordinal, double hang_seconds) : ordinal_(ordinal), hang_limit_(hang_seconds) {}

  bool lost() const { return lost_.load(std::memory_order_acquire); }
  // The first cause given to Lose. Only for a lost device.
  const std::string& cause() const { return cause_; }
  void Lose(std::string cause);

  // Polls, since neither runtime has a wait with a time limit: without pause for as long as a small
  // job takes, then between sleeps that grow with the wait.
  vendor::Status Await(vendor::Event event);

  // Makes a call that waits for the whole device, on a thread that can be left behind. `call` must
  // own all that it uses. On a lost device it is not made.
  void CallBlocking(std::function<void()> call);

 private:
  using Clock = std::chrono::steady_clock;

  bool GivesUp(Clock::duration waited);

  const int ordinal_;
  const std::chrono::duration<double> hang_limit_;
  std::once_flag once_;
  std::string cause_;
  std::atomic<bool> lost_ = false;
};

}  // namespace tensormill::gpu
