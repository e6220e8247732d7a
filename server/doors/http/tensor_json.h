// A tensor's elements, from JSON straight into pooled memory. `name` is what errors call them.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"
#include "server/doors/http/json_events.h"

namespace tensormill::http {

// Of a flat list, lists that are nested as the shape is, or one number. Each number is rounded
// once, and one that the type cannot hold is refused.
absl::StatusOr<Block> ParseElements(std::string_view text, const TensorType& type,
                                    const std::string& name, const JsonBudget& budget,
                                    bool null_is_nan = false);

// Of a string, in either alphabet, with or without padding and line breaks.
absl::StatusOr<Block> ParseBase64(std::string_view text, const std::string& name,
                                  const JsonBudget& budget);

}  // namespace tensormill::http
