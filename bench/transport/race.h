// Times rivals side by side.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace tensormill::bench {

using Rival = std::function<absl::Status()>;

// The median time of one call of each rival, in microseconds. After a warm-up they take short turns
// in a shuffled order, for about `budget` in all, so that a noisy moment hits them alike.
absl::StatusOr<std::vector<double>> Race(const std::vector<Rival>& rivals, absl::Duration budget,
                                         absl::Duration turn = absl::Milliseconds(5));

}  // namespace tensormill::bench
