#include "server/doors/direct/spinner.h"

#include <sched.h>

#include <chrono>

namespace tensormill::direct {
namespace {

constexpr std::chrono::microseconds kMaxSpin(60);
// A yield that takes this long has given the core to another program.
constexpr std::chrono::microseconds kLostCore(500);
constexpr std::chrono::milliseconds kRest(500);

}  // namespace

bool Spinner::Spin(Clock::duration last_pause, absl::FunctionRef<bool()> poll) {
  if (last_pause > kMaxSpin) return false;
  const Clock::time_point start = Clock::now();
  if (start < resting_until_.load() || !engine_.idle()) return false;
  bool ready = false;
  if (free_places_-- > 0) {
    Clock::time_point now = start;
    while (!(ready = poll()) && now - start < kMaxSpin) {
      sched_yield();
      now = Clock::now();
    }
    if (now - start > kLostCore) resting_until_ = now + kRest;
  }
  ++free_places_;
  return ready;
}

}  // namespace tensormill::direct
