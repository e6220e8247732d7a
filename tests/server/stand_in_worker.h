// The elements with which a call asks the stand-in worker for a fault.
#pragma once

#include <cstdint>

namespace tensormill::networks {

inline constexpr int64_t kDies = -1;
inline constexpr int64_t kDiesOnGpu = -2;
inline constexpr int64_t kHangsOnGpu = -3;
inline constexpr int64_t kFailsOnGpu = -4;
inline constexpr int64_t kPointsOutside = -5;

}  // namespace tensormill::networks
