// Launching blocks of threads, and what the threads of one do together.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/gpu/device/launcher.h"
#include "kernels/gpu/vendor/kernel.h"

namespace tensormill::gpu {

inline constexpr int kBlockGroups = kBlockThreads / kGroupLanes;

template <typename Body>
void LaunchBlocks(Launcher& launcher, int64_t blocks, const Body& body) {
  constexpr int64_t kMaxGrid = int64_t{1} << 23;  // HIP counts a grid's threads in 32 bits
  for (int64_t first = 0; first < blocks; first += kMaxGrid) {
    const auto grid = static_cast<int>(std::min(kMaxGrid, blocks - first));
    launcher.Queue([&] { return vendor::Launch(launcher.stream(), first, grid, body); });
  }
}

// The item of this thread, in a launch with one thread for each.
TM_DEVICE int64_t ItemOfThread(int64_t block) { return block * kBlockThreads + ThreadIndex(); }

template <typename T>
TM_DEVICE T Smaller(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
TM_DEVICE T Larger(T a, T b) {
  return b > a ? b : a;
}

// The `value` of the thread whose index differs from this one's in the bits of `mask`.
template <typename T>
TM_DEVICE T Exchange(T value, int mask) {
  constexpr int kWords = sizeof(T) / 4;
  static_assert(sizeof(T) % 4 == 0);
  uint32_t words[kWords];
  __builtin_memcpy(words, &value, sizeof(T));
  TM_UNROLL
  for (int i = 0; i < kWords; ++i) words[i] = ShuffleXor(words[i], mask);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

// Merges the values of each team of `team` neighbouring threads, in a fixed order, into the
// team's first thread. `team` is a power of two. The whole block calls this, once.
template <typename T, typename Merge>
TM_DEVICE T MergeTeam(T value, int team, Merge merge) {
  TM_SHARED T of_groups[kBlockGroups];
  const int group = ThreadIndex() / kGroupLanes;
  const int lane = ThreadIndex() % kGroupLanes;
  TM_NO_UNROLL
  for (int distance = 1; distance < team; distance *= 2) {
    if (distance == kGroupLanes) {  // From here on, a lane stands for a group.
      if (lane == 0) of_groups[group] = value;
      SyncBlock();
      value = of_groups[(group + lane) % kBlockGroups];
    }
    value =
        merge(value, Exchange(value, distance < kGroupLanes ? distance : distance / kGroupLanes));
  }
  return value;
}

}  // namespace tensormill::gpu
