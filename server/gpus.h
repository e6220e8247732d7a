// Finds the GPUs that the settings ask for, and logs why any is not used. One that has made the
// server crash is set aside.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "prometheus/registry.h"
#include "server/config.h"
#include "server/service/unused_backend.h"

namespace tensormill {

struct Gpus {
  std::vector<std::unique_ptr<GpuDevice>> devices;
  std::vector<service::UnusedBackend> unused;
  std::shared_ptr<prometheus::Registry> metrics;
};

// Reads earlier crashes from all `crash_files`, and has the next one noted in the first that takes
// it. With none, every GPU is tried. At most once in a process.
absl::StatusOr<Gpus> LoadGpus(const Config& config,
                              const std::vector<std::filesystem::path>& crash_files);

}  // namespace tensormill
