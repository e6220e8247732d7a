// Components as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>

namespace tensormill {

struct ComponentsOp {
  static constexpr const char* kName = "components";

  int64_t max_total = 0;
  int64_t min_area = 0;
  int64_t connectivity = 8;

  void ListFields(auto& fields) {
    fields.Field("max_total", max_total);
    fields.Field("min_area", min_area);
    fields.UnlessZero("connectivity", connectivity);
  }
};

}  // namespace tensormill
