// .safetensors files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cli/file_tensor.h"
#include "client/cpp/cli/files.h"

namespace tensormill::cli {

// The key in a header that is not a tensor.
inline constexpr std::string_view kMetadataKey = "__metadata__";

// Needs a file's first 9 bytes.
bool StartsAsSafetensors(std::string_view start);

// Reads only the tensor that PickTensor picks, so the others may have any dtype. `shared` is as for
// ArrayToFill.
absl::StatusOr<FileTensor> ReadSafetensors(InputFile& file, const std::optional<std::string>& name,
                                           const client::Client* shared);
absl::StatusOr<std::vector<std::string>> ListSafetensors(InputFile& file);

// Refuses a name that no tensor in such a file can have.
absl::Status CheckSafetensorsName(const std::string& name);

struct NamedArray {
  std::string name;
  const client::Array* array;
};

// The names must differ and pass that check. The file points into the arrays, and has no path yet.
OutputFile EncodeSafetensors(std::vector<NamedArray> tensors);

}  // namespace tensormill::cli
