// numpy's .npz files: zip archives of .npy files, stored or deflated.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cli/file_tensor.h"
#include "client/cpp/cli/files.h"

namespace tensormill::cli {

// Inflates only the array that PickTensor picks. `shared` is as for ArrayToFill.
absl::StatusOr<FileTensor> ReadNpz(InputFile& file, const std::optional<std::string>& name,
                                   const client::Client* shared);

}  // namespace tensormill::cli
