#include "kernels/gpu/waiter.h"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kWaitSpinTime{50};
constexpr std::chrono::microseconds kJobSpinTime{5000};
constexpr std::chrono::microseconds kShortestSleep{20};
constexpr std::chrono::microseconds kLongestSleep{2000};
constexpr int kWaitPerSleep = 48;  // so a long wait ends about 1% late

// Linux lets a sleep run 50 µs over, which is as long as a 2 MB transfer.
class PunctualSleeps {
 public:
  PunctualSleeps() { prctl(PR_SET_TIMERSLACK, 1000UL); }
  PunctualSleeps(const PunctualSleeps&) = delete;
  PunctualSleeps& operator=(const PunctualSleeps&) = delete;
  ~PunctualSleeps() { prctl(PR_SET_TIMERSLACK, slack_nanoseconds_); }

 private:
  const uint64_t slack_nanoseconds_ = prctl(PR_GET_TIMERSLACK);
};

}  // namespace

void Waiter::BeginJob(bool may_spin) {
  spin_until_ = may_spin ? Clock::now() + kJobSpinTime : Clock::time_point{};
}

vendor::Status Waiter::Await(vendor::Event event) {
  const Clock::time_point start = Clock::now();
  std::optional<PunctualSleeps> punctual;
  for (;;) {
    // Read before the query, so that a pause of this process cannot pass for a hang.
    const Clock::time_point now = Clock::now();
    const Clock::duration waited = now - start;
    const vendor::Status status = vendor::Query(event);
    // Work can reach its end across a fault or a reset, with wrong results.
    if (status.ok() && !health_.lost()) return status;
    if (status.code != vendor::Status::kNotReady) health_.Lose(status.text);
    if (health_.GivesUp(waited)) return {vendor::Status::kFailed, "the device has left service"};
    if (waited < kWaitSpinTime) continue;
    if (now < spin_until_) {
      std::this_thread::yield();
      continue;
    }
    if (!punctual) punctual.emplace();
    std::this_thread::sleep_for(
        std::clamp<Clock::duration>(waited / kWaitPerSleep, kShortestSleep, kLongestSleep));
  }
}

}  // namespace tensormill::gpu
