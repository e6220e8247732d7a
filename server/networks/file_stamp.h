// Tells whether a model's files have been changed or replaced, without reading them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/strings/str_cat.h"

namespace tensormill::networks {

// The time of the last change of status also shows a copy that has kept its source's times.
uint64_t StampOfFiles(const std::filesystem::path& model, const auto& data_files) {
  std::string facts;
  const auto add = [&](const std::filesystem::path& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    absl::StrAppend(&facts, status.st_dev, " ", status.st_ino, " ", status.st_size, " ",
                    status.st_ctim.tv_sec, " ", status.st_ctim.tv_nsec, " ");
  };
  add(model);
  for (const auto& path : data_files) add(path);
  return std::hash<std::string>()(facts);
}

// Of an open file. It stays the same if the file is renamed or deleted.
inline uint64_t StampOfContent(int descriptor) {
  struct stat status {};
  fstat(descriptor, &status);
  return std::hash<std::string>()(
      absl::StrCat(status.st_size, " ", status.st_mtim.tv_sec, " ", status.st_mtim.tv_nsec));
}

}  // namespace tensormill::networks
