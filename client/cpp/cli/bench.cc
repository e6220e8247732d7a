#include "client/cpp/cli/bench.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

struct Tally {
  Mutex mutex;
  absl::Status failure TM_GUARDED_BY(mutex);
  std::vector<double> latencies TM_GUARDED_BY(mutex);
  std::map<std::string, int64_t> devices TM_GUARDED_BY(mutex);
};

}  // namespace

absl::StatusOr<client::Array> RandomLogits(const client::Client* shared) {
  const Dims shape{21, 512, 512};
  absl::StatusOr<client::Array> logits;
  if (shared != nullptr) logits = shared->SharedArray(DType::kFloat32, shape);
  if (!logits.ok()) logits = client::Array::Zeros(DType::kFloat32, shape);
  TM_RETURN_IF_ERROR(logits.status());
  std::ranges::generate(logits->values<float>(), std::minstd_rand());
  return logits;
}

absl::StatusOr<std::string> Bench(const client::Client& client, const client::Request& request,
                                  int callers, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  };
  TM_RETURN_IF_ERROR(client.Run(request).status());  // connects, and maps the segments

  Tally tally;
  const Clock::time_point start = Clock::now();
  const auto call = [&] {
    do {
      const Clock::time_point sent = Clock::now();
      const absl::StatusOr<client::Response> response = client.Run(request);
      const double latency = since(sent);
      const MutexLock lock(tally.mutex);
      tally.failure.Update(response.status());
      if (!tally.failure.ok()) return;
      tally.latencies.push_back(latency);
      ++tally.devices[response->execution.device];
    } while (since(start) < seconds);
  };
  {
    std::vector<std::jthread> threads(callers);
    for (std::jthread& thread : threads) thread = std::jthread(call);
  }
  const double elapsed = since(start);
  const MutexLock lock(tally.mutex);
  TM_RETURN_IF_ERROR(tally.failure);

  std::vector<double> latencies = std::move(tally.latencies);
  std::ranges::sort(latencies);
  const auto microseconds = [&](size_t percent) {
    return latencies[(latencies.size() - 1) * percent / 100] * 1e6;
  };
  std::string report = absl::StrFormat(
      "%d requests in %.2f s: %.1f a second\nround trip in us: p50 %.0f, p90 %.0f, p99 %.0f, max "
      "%.0f\n",
      latencies.size(), elapsed, static_cast<double>(latencies.size()) / elapsed, microseconds(50),
      microseconds(90), microseconds(99), microseconds(100));
  for (const auto& [device, count] : tally.devices)
    absl::StrAppend(&report, count, " ran on ", device, "\n");
  return report;
}

}  // namespace tensormill::cli
