// Learns a picture's size from its file, for ProgramInput::picture.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/ops/decode/kernel.h"

namespace tensormill {

// Takes no memory and little time, whatever the bytes are, and is safe while they change.
// INVALID_ARGUMENT unless they begin as a JPEG or PNG file within PictureHeader's limits. EXIF data
// that cannot be read counts as upright.
absl::StatusOr<PictureHeader> ReadPictureHeader(std::span<const std::byte> file);

}  // namespace tensormill
