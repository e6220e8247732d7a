// Tells an input file's format by its content, and reads a tensor from it.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/cli/file_tensor.h"
#include "client/cpp/cli/files.h"

namespace tensormill::cli {

// An input as it is written: FILE or FILE:NAME.
struct FileAndName {
  std::string path;
  std::optional<std::string> name;
};

// Both parts may have colons, so the path is the longest that exists, or else all of `text`.
FileAndName SplitInput(const std::string& text);

enum class Content : uint8_t { kNpy, kNpz, kSafetensors, kPicture, kUnknown };

// Leaves all of the file to be read.
absl::StatusOr<Content> Identify(InputFile& file);

// Of a file that is not a picture. `shared` is as for ArrayToFill.
absl::StatusOr<FileTensor> ReadTensor(InputFile& file, const std::optional<std::string>& name,
                                      const client::Client* shared);

}  // namespace tensormill::cli
