#include "bench/transport/race.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "kernels/core/status_macros.h"

namespace tensormill::bench {

absl::StatusOr<std::vector<double>> Race(const std::vector<Rival>& rivals, absl::Duration budget,
                                         absl::Duration turn) {
  using Clock = std::chrono::steady_clock;
  constexpr int kWarmUpCalls = 2;
  constexpr int kMinRounds = 5;

  for (const Rival& rival : rivals) {
    for (int i = 0; i < kWarmUpCalls; ++i) TM_RETURN_IF_ERROR(rival());
  }
  std::vector<std::vector<double>> samples_us(rivals.size());
  std::vector<size_t> order(rivals.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(1);
  const auto end = Clock::now() + absl::ToChronoNanoseconds(budget);
  for (int round = 0; round < kMinRounds || Clock::now() < end; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const size_t i : order) {
      auto start = Clock::now();
      for (const auto turn_end = start + absl::ToChronoNanoseconds(turn); start < turn_end;
           start = Clock::now()) {
        TM_RETURN_IF_ERROR(rivals[i]());
        samples_us[i].push_back(
            std::chrono::duration<double, std::micro>(Clock::now() - start).count());
      }
    }
  }
  std::vector<double> medians_us;
  for (std::vector<double>& samples : samples_us) {
    std::sort(samples.begin(), samples.end());
    medians_us.push_back(samples[samples.size() / 2]);
  }
  return medians_us;
}

}  // namespace tensormill::bench
