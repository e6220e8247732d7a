// Whether a device is in service, and how to call into one that may have hung.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <string>

namespace tensormill::gpu {

// Thread-safe. A wait that outlasts `hang_seconds` takes the device out of service, as does a
// fault that the runtime reports, and every wait fails soon after the device has left it.
class Health {
 public:
  using Clock = std::chrono::steady_clock;

  Health(int ordinal, double hang_seconds) : ordinal_(ordinal), hang_limit_(hang_seconds) {}

  bool lost() const;
  // The first cause, of a reported fault and those given to Lose. Only for a lost device.
  const std::string& cause() const { return cause_; }
  void Lose(std::string cause);

  // Whether a wait that has lasted this long must end, because the device is lost.
  bool GivesUp(Clock::duration waited);

  // Makes a call that waits for the whole device, on a thread that can be left behind. `call` must
  // own all that it uses. On a lost device it is not made.
  void CallBlocking(std::function<void()> call);

 private:
  void KeepFirst(std::string cause) const;

  const int ordinal_;
  const std::chrono::duration<double> hang_limit_;
  // Whoever first looks after a fault has been reported fills these in.
  mutable std::once_flag once_;
  mutable std::string cause_;
  mutable std::atomic<bool> lost_ = false;
};

}  // namespace tensormill::gpu
