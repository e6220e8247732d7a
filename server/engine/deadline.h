// Time, and when a request's result is no longer wanted.
#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <functional>

#include "absl/status/status.h"

namespace tensormill {

using Clock = std::chrono::steady_clock;

inline double ToSeconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline double SecondsSince(Clock::time_point start) { return ToSeconds(Clock::now() - start); }

inline double ThreadCpuSeconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9;
}

struct Deadline {
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Clock::time_point time = kNever;
  // These outlive the request, if they are set. `refresh` brings `cancelled` up to date.
  const std::atomic<bool>* cancelled = nullptr;
  const std::function<void()>* refresh = nullptr;

  absl::Status Check(Clock::time_point now) const {
    if (cancelled != nullptr && *cancelled) return absl::CancelledError("the caller has left");
    if (now < time) return absl::OkStatus();
    return absl::DeadlineExceededError("the deadline passed before the request had run");
  }
  absl::Status Check() const { return Check(time == kNever ? Clock::time_point() : Clock::now()); }

  // Costs more, and misses no caller that has left by now.
  absl::Status CheckAfresh() const {
    if (refresh != nullptr) (*refresh)();
    return Check();
  }
};

}  // namespace tensormill
