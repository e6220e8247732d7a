// What the readers of tensor files share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/client.h"

namespace tensormill::cli {

struct FileTensor {
  // As the file has it, so with the axes reversed if it is in Fortran order, but little-endian.
  client::Array stored;
  client::View view;
};

// Memory for elements that are to come from `file`. The caller has checked them against its size,
// if it has one. With `shared`, a large array is in that client's shared memory, if it has room.
absl::StatusOr<client::Array> ArrayToFill(const TensorType& type, const Reader& file,
                                          const client::Client* shared);

// The position of `wanted` among a file's `names`, or with none, of its only tensor.
absl::StatusOr<size_t> PickTensor(const std::vector<std::string>& names,
                                  const std::optional<std::string>& wanted);

// A tensor's name for a message: in quotes, and as it must be typed unless it is very long.
std::string QuotedName(std::string_view name);

}  // namespace tensormill::cli
