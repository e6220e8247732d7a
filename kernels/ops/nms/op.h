// Nms as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

#include "kernels/ops/nms/kernel.h"

namespace tensormill {

struct NmsOp {
  static constexpr const char* kName = "nms";
  enum class Classes : uint8_t { kSingle, kIdInput, kScoreAxis };

  int64_t max_total = 0;
  int64_t max_per_class = 0;
  BoxForm boxes = BoxForm::kCorners;
  Classes classes = Classes::kSingle;
  bool across_classes = false;
  bool window = false;
  bool y_first = false;

  void ListFields(auto& fields) {
    fields.Field("max_total", max_total);
    fields.Field("max_per_class", max_per_class);
    fields.Field("boxes", boxes);
    fields.Field("classes", classes);
    fields.Field("across_classes", across_classes);
    fields.Field("window", window);
    fields.Field("y_first", y_first);
  }
};

}  // namespace tensormill
