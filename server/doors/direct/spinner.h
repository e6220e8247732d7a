// Waits for a busy caller's next request without sleeping, since waking a thread costs more than a
// small request does.
#pragma once

#include <atomic>

#include "absl/functional/function_ref.h"
#include "server/engine/engine.h"

namespace tensormill::direct {

// Shared by all connections. Thread-safe.
class Spinner {
 public:
  Spinner(const Engine& engine, int cores) : engine_(engine), free_places_(cores / 2) {}

  // Calls `poll` until it is true, for some tens of microseconds at most. It does not even begin
  // unless the caller's last pause was as short, and nothing else seems to want the cores.
  bool Spin(Clock::duration last_pause, absl::FunctionRef<bool()> poll);

 private:
  const Engine& engine_;
  std::atomic<int> free_places_;
  std::atomic<Clock::time_point> resting_until_{};
};

}  // namespace tensormill::direct
