#include "kernels/gpu/health.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {
namespace {

constexpr std::chrono::microseconds kSpinTime{50};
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

void Health::Lose(std::string cause) {
  std::call_once(once_, [&] {
    cause_ = std::move(cause);
    lost_.store(true, std::memory_order_release);
  });
}

bool Health::GivesUp(Clock::duration waited) {
  if (waited > hang_limit_) {
    char text[64];
    std::snprintf(text, sizeof(text), "it hung: no answer in %g s", hang_limit_.count());
    Lose(text);
  }
  return lost();
}

vendor::Status Health::Await(vendor::Event event) {
  const Clock::time_point start = Clock::now();
  std::optional<PunctualSleeps> punctual;
  for (;;) {
    // Read before the query, so that a pause of this process cannot pass for a hang.
    const Clock::duration waited = Clock::now() - start;
    const vendor::Status status = vendor::Query(event);
    if (status.ok()) return status;
    if (status.code != vendor::Status::kNotReady) Lose(status.text);
    if (GivesUp(waited)) return {vendor::Status::kFailed, "the device has left service"};
    if (waited < kSpinTime) continue;
    if (!punctual) punctual.emplace();
    std::this_thread::sleep_for(
        std::clamp<Clock::duration>(waited / kWaitPerSleep, kShortestSleep, kLongestSleep));
  }
}

void Health::CallBlocking(std::function<void()> call) {
  if (lost()) return;
  std::packaged_task<void()> task([ordinal = ordinal_, call = std::move(call)] {
    if (vendor::UseDevice(ordinal).ok()) call();
  });
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  Clock::duration waited{};
  while (done.wait_for(kLongestSleep) != std::future_status::ready && !GivesUp(waited)) {
    waited += kLongestSleep;
  }
}

}  // namespace tensormill::gpu
