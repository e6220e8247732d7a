// How long a device takes, as curves over bytes. Curves, because a rate alone misses both the fixed
// cost of small jobs and the cache's end.
#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/core/job.h"
#include "kernels/plan/cost.h"

namespace tensormill {

class Curve {
 public:
  // In order of size. Less never takes more time, and a busy host only ever adds some, so this
  // lowers the earlier points that are above it.
  void Add(double bytes, double seconds);
  // Straight between points, flat before the first, and at the last one's rate after it.
  // With no points, a modest core's rate.
  double Seconds(double bytes) const;

 private:
  std::vector<std::pair<double, double>> points_;
};

// Whether larger probes would only cost time, given the seconds of those so far, each four times
// the size of the last. A long time alone does not show it, since that may be a wait for a core.
bool IsMeasuredEnough(std::span<const double> seconds);

// Bytes that cross to and from a GPU.
struct Traffic {
  enum Route { kStaged, kPinned };

  std::array<double, 2> in{};
  std::array<double, 2> out{};
};

struct Rates {
  std::array<Curve, kKernelKindCount> kernels;
  // For a GPU, by Traffic::Route. They leave out `job_seconds`, the cost of a job of no size.
  std::array<Curve, 2> copy_in;
  std::array<Curve, 2> copy_out;
  double job_seconds = 0;

  double ComputeSeconds(std::span<const Kernel> job) const;
  double CopySeconds(const Traffic& traffic) const;
};

}  // namespace tensormill
