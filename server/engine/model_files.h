// The files in --models, for the loaders of pipelines and of networks.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensormill {

struct ModelFile {
  std::filesystem::path path;
  std::string name;
  std::string extension;  // in lower case, with its dot; empty for a directory
};

// Sorted, and without the hidden files that editors, macOS and Kubernetes leave about.
absl::StatusOr<std::vector<ModelFile>> ListModelFiles(const std::filesystem::path& directory);

// A name goes into metric labels and command lines, so it must be plain.
absl::Status CheckModelName(const std::filesystem::path& path);

}  // namespace tensormill
