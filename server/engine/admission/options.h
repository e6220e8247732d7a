// Every number that decides who waits and who is refused. admission.h says how they are used.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "server/engine/deadline.h"

namespace tensormill {

struct AdmissionOptions {
  static constexpr int64_t kMiB = 1 << 20;

  // These are the server's flags.
  size_t max_queue = 1024;
  int max_streams = 4096;
  int64_t max_message_bytes = 512 * kMiB;

  // Reading.
  size_t readers = 4;       // of each queue
  int64_t mixed_bytes = 0;  // that the third queue's readers may be expected to take
  int64_t large_message_bytes = 256 << 10;
  int64_t unknown_message_bytes = 64 * kMiB;  // the guess for a connection with no history
  Clock::duration history = std::chrono::seconds(10);
  Clock::duration turn = std::chrono::milliseconds(250);
  Clock::duration stall = std::chrono::seconds(3);
  std::chrono::seconds read_timeout{30};

  // Shedding.
  int64_t arrival_budget_bytes = 576 * kMiB;
  int64_t transport_quota_bytes = 768 * kMiB;  // at which gRPC itself resets calls
  double max_arrival_bytes_per_second = 8e9;   // more than gRPC takes in from all callers

  int64_t max_prepared_bytes = 64 * kMiB;  // of all connections together

  // Streams.
  size_t max_stream_requests = 32;
  int64_t max_stream_bytes = 64 * kMiB;

  // Running.
  double tiny_seconds = 10e-6;  // less than taking a place in a queue would cost
  double quick_seconds = 0.002;
  double max_quick_cpu_seconds = 0.02;
  double overrun_seconds = 0.1;  // the new prediction for a request that proved not to be quick
  double give_way_margin = 3;

  std::function<Clock::time_point()> now = Clock::now;

  // Sets the numbers that follow from the memory limit and `max_message_bytes`.
  void FitTo(int64_t memory_limit_bytes) {
    readers = std::clamp<size_t>(memory_limit_bytes / (128 * kMiB), 2, 16);
    max_prepared_bytes = memory_limit_bytes / 16;
    mixed_bytes = memory_limit_bytes / 4;
    // The largest message must fit beside the buffers that connections keep, of about 1 MiB each.
    const int64_t bytes = std::max(memory_limit_bytes / 2, max_message_bytes);
    arrival_budget_bytes = bytes + 64 * kMiB;
    transport_quota_bytes = bytes + 256 * kMiB;
  }
};

}  // namespace tensormill
