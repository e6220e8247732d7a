// The files in --models, for the loaders of pipelines and of networks.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensormill {

struct ModelFile {
  std::filesystem::path path;
  std::string name;
  std::string extension;  // in lower case, with its dot; empty for a directory

  bool is_network() const { return extension == ".onnx"; }
  bool is_pipeline() const {
    return extension == ".txtpb" || extension == ".textproto" || extension == ".pbtxt";
  }
  bool is_model() const { return is_network() || is_pipeline(); }
};

struct ModelError {
  std::string name;
  std::string message;
  bool old_version_serves = false;
  bool is_pipeline = false;
};

using ModelNames = std::set<std::string, std::less<>>;

// What one reading of the folder has left out.
struct ModelReport {
  ModelNames unloaded;  // on a caller's wish; the loaders are given these
  std::vector<ModelError> errors;
};

// What a call to such a model gets.
absl::Status IsUnloaded(const std::string& name);

// Sorted, and without the hidden files that editors, macOS and Kubernetes leave about.
absl::StatusOr<std::vector<ModelFile>> ListModelFiles(const std::filesystem::path& directory);

// A name goes into metric labels and command lines, so it must be plain.
absl::Status CheckModelName(const std::filesystem::path& path);

}  // namespace tensormill
