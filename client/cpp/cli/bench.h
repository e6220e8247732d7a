// `tensormill bench`: callers that repeat one request.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "client/cpp/client.h"

namespace tensormill::cli {

// float32[21, 512, 512]. With `shared`, in that client's shared memory if it has room.
absl::StatusOr<client::Array> RandomLogits(const client::Client* shared);

struct BenchReport {
  double RequestsPerSecond() const { return static_cast<double>(requests) / seconds; }

  int64_t requests = 0;
  double seconds = 0;
  // Of the round trips.
  double p50_seconds = 0;
  double p90_seconds = 0;
  double p99_seconds = 0;
  double max_seconds = 0;
  std::map<std::string, int64_t> requests_by_device;
};

// The request should have run once, which connects and maps the segments. The first failure ends
// the measurement, since the figures would then mislead.
absl::StatusOr<BenchReport> Bench(const client::Client& client, const client::Request& request,
                                  int callers, double seconds);

}  // namespace tensormill::cli
