#include "server/doors/grpc/pollers.h"

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <utility>

#include "server/engine/deadline.h"

namespace tensormill::grpc_door {
namespace {

constexpr int kEventsPerLook = 128;
// Of a core. Two threads that share the first load stay above the second.
constexpr double kOverworked = 0.9;
constexpr double kUnderworked = 0.4;

thread_local Pollers* duty = nullptr;

class LoadMeter {
 public:
  // The share of a core that this thread has used since the last call.
  double Read() {
    const LoadMeter earlier = std::exchange(*this, {});
    return (cpu_seconds_ - earlier.cpu_seconds_) / SecondsSince(earlier.time_);
  }

 private:
  Clock::time_point time_ = Clock::now();
  double cpu_seconds_ = ThreadCpuSeconds();
};

}  // namespace

Pollers::Pollers(Next next, Handler handler, int threads)
    : next_(std::move(next)), handler_(std::move(handler)), thread_count_(threads) {
  threads_.reserve(threads);
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Poll(); });
}

void Pollers::Poll() {
  for (;;) {
    {
      const MutexLock lock(mutex_);
      while (on_duty_ >= wanted_) vacancy_.Wait(mutex_);
      ++on_duty_;
    }
    duty = this;
    LoadMeter meter;
    for (uint64_t events = 1; duty != nullptr; ++events) {
      Event event{};
      ++listening_;
      const bool open = next_(event);
      --listening_;
      if (!open) return HandOver();
      progressed_ = true;
      handler_(event);
      if (events % kEventsPerLook != 0 || duty == nullptr) continue;
      const double load = meter.Read();
      Resize(load > kOverworked ? 1 : load < kUnderworked ? -1 : 0);
    }
  }
}

void Pollers::HandOver() {
  Pollers* pollers = std::exchange(duty, nullptr);
  if (pollers == nullptr) return;
  {
    const MutexLock lock(pollers->mutex_);
    --pollers->on_duty_;
  }
  pollers->vacancy_.NotifyOne();
}

void Pollers::Tick() {
  if (!progressed_.exchange(false) && listening_ == 0) return Resize(1);
  if (listening_ > 1) Resize(-1);
}

void Pollers::Resize(int change) {
  mutex_.Lock();
  wanted_ = std::clamp(wanted_ + change, 1, thread_count_);
  const int surplus = on_duty_ - wanted_;
  mutex_.Unlock();
  if (surplus > 0) HandOver();
  if (surplus < 0) vacancy_.NotifyOne();
}

}  // namespace tensormill::grpc_door
