// Finds the other files that an ONNX file names, before ONNX Runtime opens them. Its own check
// differs from one version to the next, and lets a model in memory read the working directory.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensormill::networks {

// `path` is where the model's bytes are from. Refuses a file that lies outside its folder, and with
// an empty `path` any file at all.
absl::StatusOr<std::vector<std::filesystem::path>> FindExternalData(
    std::string_view model, const std::filesystem::path& path);

}  // namespace tensormill::networks
