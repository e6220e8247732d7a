#include "server/engine/rates.h"

#include <algorithm>

namespace tensormill {
namespace {

constexpr double kUnmeasuredBytesPerSecond = 8e9;

}  // namespace

void Curve::Add(double bytes, double seconds) {
  // More never takes less time, whatever the noise says.
  points_.emplace_back(bytes, std::max(seconds, points_.empty() ? 0 : points_.back().second));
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

double Rates::ComputeSeconds(std::span<const Kernel> job) const {
  double seconds = job_seconds;
  for (const Kernel& kernel : job) {
    seconds += kernels[static_cast<int>(kernel.kind)].Seconds(Effort(kernel));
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
