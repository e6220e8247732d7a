// Compares a box with all that have been picked.
#pragma once

#include <cstdint>

#include "kernels/core/detection.h"

namespace tensormill::cpu::simd {

struct PickedBoxes {
  int64_t* classes;
  float* corners[4];  // x0, y0, x1, y1
  int64_t count;
};

struct Rivals {
  int overlapping;  // of the box's class, or with `across_classes` of any
  int of_its_class;
};

Rivals CountRivals(const PickedBoxes& picked, const Rectangle& box, int64_t its_class,
                   bool across_classes, float threshold);

}  // namespace tensormill::cpu::simd
