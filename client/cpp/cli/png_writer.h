// Writes a tensor as a PNG file. Pictures are read by the server's Decode.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/array.h"

namespace tensormill::cli {

// A PNG holds uint8, uint16 or bool, as (H, W), or with 1, 3 or 4 channels as (H, W, C) or
// (C, H, W). Axes of size 1 may come before those. A shape with a size of -1 passes.
absl::Status CheckPngHolds(const TensorType& type);

// A shape that fits both orders has its channels last, unless `channels_first`.
absl::StatusOr<std::string> EncodePng(const client::Array& array, bool channels_first);

}  // namespace tensormill::cli
