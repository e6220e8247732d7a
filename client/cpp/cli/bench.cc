#include "client/cpp/cli/bench.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <random>
#include <thread>
#include <vector>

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

absl::StatusOr<BenchReport> Bench(const client::Client& client, const client::Request& request,
                                  int callers, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  };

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
  const auto percentile = [&](size_t percent) {
    return latencies[(latencies.size() - 1) * percent / 100];
  };
  return BenchReport{.requests = std::ssize(latencies),
                     .seconds = elapsed,
                     .p50_seconds = percentile(50),
                     .p90_seconds = percentile(90),
                     .p99_seconds = percentile(99),
                     .max_seconds = percentile(100),
                     .requests_by_device = tally.devices};
}

}  // namespace tensormill::cli
