#include "kernels/gpu/health.h"

#include <cstdio>
#include <future>
#include <thread>
#include <utility>

#include "kernels/gpu/vendor/reported_fault.h"
#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

bool Health::lost() const {
  if (lost_.load(std::memory_order_acquire)) return true;
  const char* fault = vendor::reported_fault.load(std::memory_order_acquire);
  if (fault != nullptr) KeepFirst(fault);
  return fault != nullptr;
}

void Health::Lose(std::string cause) {
  if (!lost()) KeepFirst(std::move(cause));
}

void Health::KeepFirst(std::string cause) const {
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

void Health::CallBlocking(std::function<void()> call) {
  if (lost()) return;
  std::packaged_task<void()> task([ordinal = ordinal_, call = std::move(call)] {
    if (vendor::UseDevice(ordinal).ok()) call();
  });
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  constexpr std::chrono::milliseconds kPollTime{2};
  Clock::duration waited{};
  while (done.wait_for(kPollTime) != std::future_status::ready && !GivesUp(waited)) {
    waited += kPollTime;
  }
}

}  // namespace tensormill::gpu
