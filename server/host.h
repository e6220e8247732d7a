// What this process may use of the machine: a container's share, if it runs in one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tensormill {

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

// The tightest limits of this process's control groups (version 1 or 2) and their ancestors.
// `root` is where /proc and /sys are.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

int AvailableCores();
int64_t AvailableMemoryBytes();
int64_t MaxOpenFiles();

// The directory above this program's own.
std::filesystem::path InstallPrefix();

}  // namespace tensormill
