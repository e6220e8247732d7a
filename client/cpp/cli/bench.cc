#include "client/cpp/cli/bench.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cpp/internal/segment.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {

absl::StatusOr<client::Array> RandomLogits(const client::Client* shared) {
  const Dims shape{21, 512, 512};
  absl::StatusOr<client::Array> logits;
  if (shared != nullptr &&
      client::internal::HasSpareRoom(TensorType{DType::kFloat32, shape}.bytes())) {
    logits = shared->SharedArray(DType::kFloat32, shape);
  }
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

  std::mutex mutex;
  absl::Status failure;
  std::vector<double> latencies;
  std::map<std::string, int64_t> devices;
  const Clock::time_point start = Clock::now();
  const auto call = [&] {
    do {
      const Clock::time_point sent = Clock::now();
      const absl::StatusOr<client::Response> response = client.Run(request);
      const double latency = since(sent);
      const std::lock_guard lock(mutex);
      failure.Update(response.status());
      if (!failure.ok()) return;
      latencies.push_back(latency);
      ++devices[response->execution.device];
    } while (since(start) < seconds);
  };
  {
    std::vector<std::jthread> threads(callers);
    for (std::jthread& thread : threads) thread = std::jthread(call);
  }
  const double elapsed = since(start);
  TM_RETURN_IF_ERROR(failure);

  std::ranges::sort(latencies);
  const auto microseconds = [&](size_t percent) {
    return latencies[(latencies.size() - 1) * percent / 100] * 1e6;
  };
  std::string report = absl::StrFormat(
      "%d requests in %.2f s: %.1f a second\nround trip in us: p50 %.0f, p90 %.0f, p99 %.0f, max "
      "%.0f\n",
      latencies.size(), elapsed, static_cast<double>(latencies.size()) / elapsed, microseconds(50),
      microseconds(90), microseconds(99), microseconds(100));
  for (const auto& [device, count] : devices)
    absl::StrAppend(&report, count, " ran on ", device, "\n");
  return report;
}

}  // namespace tensormill::cli
