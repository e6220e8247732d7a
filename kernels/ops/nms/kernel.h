// Nms as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"

namespace tensormill {

enum class BoxForm : uint8_t { kCorners, kCenters, kXywh };

// in: as `Tensor` lists them, all float32 but the class ids; the last two may be absent.
// out: indices, count, rows, dense in the loop's order; any may be absent.
// Candidate c * boxes + n is box n in class c, or in that of its id. There are under 2^32.
struct NmsPlan {
  enum Tensor { kBoxes, kScores, kScoreThreshold, kOverlapThreshold, kClassIds, kWindow };

  Loop<6> images;
  int64_t boxes;
  int64_t classes;
  int64_t box_stride;
  int64_t coordinate_stride;
  int64_t score_stride;
  int64_t class_stride;  // of the scores
  int64_t id_stride;
  int64_t window_stride;
  int64_t max_total;
  int64_t max_per_class;  // at least 1
  BoxForm box_form;
  DType id_type;
  bool across_classes;
  bool y_first;
};

}  // namespace tensormill
