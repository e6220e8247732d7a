#include "server/engine/rates.h"

#include <algorithm>

namespace tensormill {
namespace {

constexpr double kUnmeasuredBytesPerSecond = 8e9;
constexpr double kLongEnoughSeconds = 0.005;  // to be past the fixed costs and the caches
constexpr double kTooLongSeconds = 0.1;       // to be a wait for a core

}  // namespace

void Curve::Add(double bytes, double seconds) {
  for (auto& point : points_) point.second = std::min(point.second, seconds);
  points_.emplace_back(bytes, seconds);
}

double Curve::Seconds(double bytes) const {
  if (points_.empty()) return bytes / kUnmeasuredBytesPerSecond;
  const auto above = std::find_if(points_.begin(), points_.end(),
                                  [bytes](const auto& point) { return point.first >= bytes; });
  if (above == points_.begin()) return above->second;
  const auto [low_bytes, low_seconds] = *std::prev(above);
  if (above == points_.end()) return low_seconds * bytes / low_bytes;
  return low_seconds +
         (above->second - low_seconds) * (bytes - low_bytes) / (above->first - low_bytes);
}

bool IsMeasuredEnough(std::span<const double> seconds) {
  const size_t count = seconds.size();
  const auto grew_with_size = [&](size_t i) {
    return seconds[i] > 2 * seconds[i - 1] && seconds[i] < 8 * seconds[i - 1];
  };
  if (count > 0 && seconds.back() > kTooLongSeconds) return true;
  return count >= 3 && seconds.back() > kLongEnoughSeconds && grew_with_size(count - 1) &&
         grew_with_size(count - 2);
}

double Rates::ComputeSeconds(std::span<const Kernel> job) const {
  double seconds = job_seconds;
  for (const Kernel& kernel : job) {
    ForEachPart(kernel, [&](KernelKind kind, const Cost& part) {
      seconds += kernels[static_cast<int>(kind)].Seconds(part.effort());
    });
  }
  return seconds;
}

double Rates::CopySeconds(const Traffic& traffic) const {
  double seconds = 0;
  for (const int route : {Traffic::kStaged, Traffic::kPinned}) {
    if (traffic.in[route] > 0) seconds += copy_in[route].Seconds(traffic.in[route]);
    if (traffic.out[route] > 0) seconds += copy_out[route].Seconds(traffic.out[route]);
  }
  return seconds;
}

}  // namespace tensormill
