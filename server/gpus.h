// Finds the GPUs that the settings ask for, and logs why any is not used.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config.h"
#include "server/service/unused_backend.h"

namespace tensormill {

struct Gpus {
  std::vector<std::unique_ptr<GpuDevice>> devices;
  std::vector<service::UnusedBackend> unused;
};

absl::StatusOr<Gpus> LoadGpus(const Config& config);

}  // namespace tensormill
