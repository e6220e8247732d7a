// Refuses calls when too much of their messages is arriving at once.
//
// A gRPC read cannot be paused, and tells neither a message's size nor how much of it has come. So
// this goes by the heap, where gRPC's buffers are. gRPC's own quota would act later and at random:
// it also resets health checks, and closes idle connections.
//
// What is arriving is what the heap has grown by since before the waiting reads began. Past the
// budget, half of the likeliest causes are refused at each look: calls that are expected to be
// large, and calls whose connection is seen busy. The other streams go only when gRPC's quota is
// near, the longest silent first.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/engine/admission/caller.h"
#include "server/engine/admission/options.h"

namespace tensormill {

class LoadShedder {
 public:
  using Callers = std::vector<std::shared_ptr<Caller>>;

  explicit LoadShedder(const AdmissionOptions& options) : options_(options) {}

  // From one thread. Returns when to look again.
  Clock::duration Look(int64_t heap_bytes, absl::FunctionRef<Callers()> callers);

  // From any thread: whether much is arriving, and still on the move. Readers that are slow then
  // are so because the host is, and more of them would only fill the budget.
  bool congested() const { return options_.now() < congested_until_.load(); }

 private:
  void Shed(int64_t arriving_bytes, const Callers& callers) const;

  const AdmissionOptions& options_;
  int64_t baseline_bytes_ = INT64_MAX;
  Clock::time_point window_start_ = options_.now();
  int64_t least_in_window_ = INT64_MAX;
  int64_t bytes_at_last_move_ = 0;
  std::atomic<Clock::time_point> congested_until_{};
};

}  // namespace tensormill
