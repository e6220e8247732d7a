// Loads a GPU module, so that one binary serves with or without a GPU runtime installed.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"

namespace tensormill::gpu {

struct Options {
  int streams_per_device = 4;  // AMD GPUs have four hardware queues
  // A device that keeps a job waiting this long at a stretch counts as hung, and leaves service.
  double hang_seconds = 30;
  // How many of a device's jobs may wait for it without sleeping, each on a core.
  int spinning_jobs = 1;
};

struct LoadedModule {
  std::vector<std::unique_ptr<GpuDevice>> devices;  // each has run a test kernel
  std::vector<std::string> skipped;                 // for each other device, why
};

// Asked for each device in turn, before any work is put on it and after the one before it has been
// opened. A device that it refuses is left alone, and is neither listed nor a cause of failure.
using MayOpen = std::function<bool(const std::string& name, const std::string& description)>;

// The module stays loaded for good. If it gives no usable device, the error says why in words for
// the start-up log: no such file, no runtime, no device, or no code for the device and what to set.
absl::StatusOr<LoadedModule> LoadModule(const std::filesystem::path& path, const Options& options,
                                        const MayOpen& may_open = {});

}  // namespace tensormill::gpu
