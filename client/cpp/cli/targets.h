// The files that results are saved in, and their formats.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/request.h"

namespace tensormill::cli {

enum class FileFormat : uint8_t { kNpy, kPng, kSafetensors };

// From "npy", "png" or "safetensors".
std::optional<FileFormat> ParseFileFormat(std::string_view name);

struct Target {
  bool IsStandardOutput() const { return path == "-" || path == "/dev/stdout"; }

  std::string path;  // empty for a result that is printed
  FileFormat format = FileFormat::kNpy;
  std::string tensor;  // its name in a .safetensors file; by default the result's own
};

// The target for each of `texts`, which are FILE or FILE.safetensors:NAME. `format` is for names
// that promise none. Refuses all that can be refused before the results are known.
absl::StatusOr<std::vector<Target>> ParseTargets(const std::vector<std::string>& texts,
                                                 std::optional<FileFormat> format,
                                                 const std::vector<std::string>& input_paths);

absl::Status CheckHolds(const Target& target, const TensorType& type);

// Writes all of the files or none. `targets` has one for each output, and gets the names that
// tensors were saved under. `channels_first` is as for EncodePng.
absl::Status Save(const client::Response& response, bool channels_first,
                  std::vector<Target>& targets);

}  // namespace tensormill::cli
