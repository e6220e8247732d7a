// A tensor's elements, from JSON straight into pooled memory.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::http {

// `text` begins with well-formed JSON: a flat list, lists that are nested as the shape is, or one
// number. Each number is rounded once, and one that the type cannot hold is refused.
absl::StatusOr<Block> ParseElements(std::string_view text, const TensorType& type,
                                    BufferPool& pool);

}  // namespace tensormill::http
