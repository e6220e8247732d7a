// numpy's .npy files, of format 1, 2 and 3.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cli/file_tensor.h"
#include "client/cpp/cli/files.h"

namespace tensormill::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// The array that numpy would load. `shared` is as for ArrayToFill.
absl::StatusOr<FileTensor> ReadNpy(Reader& file, const client::Client* shared);

// What goes before the row-major elements.
absl::StatusOr<std::string> NpyHeader(const TensorType& type);

}  // namespace tensormill::cli
