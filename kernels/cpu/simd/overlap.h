// Compares a box with a list of others.
#pragma once

#include <cstdint>

#include "kernels/core/detection.h"

namespace tensormill::cpu::simd {

struct BoxList {
  static constexpr int64_t kBoxBytes = 5 * sizeof(float);
  static constexpr int64_t kPadding = 16;

  // `room` is a multiple of kPadding.
  BoxList(char* storage, int64_t room) : groups(reinterpret_cast<uint32_t*>(storage)) {
    for (int i = 0; i < 4; ++i) corners[i] = reinterpret_cast<float*>(storage) + (i + 1) * room;
  }

  Rectangle At(int64_t i) const {
    return {corners[0][i], corners[1][i], corners[2][i], corners[3][i]};
  }
  void Add(const Rectangle& box, uint32_t group) {
    const float places[] = {box.x0, box.y0, box.x1, box.y1};
    for (int i = 0; i < 4; ++i) corners[i][count] = places[i];
    groups[count++] = group;
  }

  uint32_t* groups;
  float* corners[4];
  int64_t count = 0;
};

// As Rectangle::Overlaps, with any box of the group.
bool OverlapsAny(const BoxList& list, const Rectangle& box, uint32_t group, float threshold);

}  // namespace tensormill::cpu::simd
