// The array that Locate writes, and Gather and Scatter read.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

class Slots {
 public:
  Slots(const void* data, DType type) : data_(data), wide_(ElementBytes(type) == 8) {}

  TM_DEVICE int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const uint32_t*>(data_)[i];
  }

 private:
  const void* data_;
  bool wide_;
};

}  // namespace tensormill::gpu
