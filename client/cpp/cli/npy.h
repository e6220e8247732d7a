// numpy's .npy files, of format 1, 2 and 3.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/client.h"

namespace tensormill::cli {

struct NpyArray {
  // As the file has it, so with the axes reversed if it is in Fortran order, but little-endian.
  client::Array stored;
  // The array that numpy would load.
  client::View view;
};

// With `shared`, a large array is read straight into that client's shared memory, if it has room.
absl::StatusOr<NpyArray> ReadNpy(InputFile& file, const client::Client* shared);
absl::StatusOr<NpyArray> ReadNpy(const std::string& path, const client::Client* shared);

// What goes before the row-major elements.
absl::StatusOr<std::string> NpyHeader(const TensorType& type);

}  // namespace tensormill::cli
