#include "server/gpus.h"

#include <algorithm>
#include <filesystem>

#include "kernels/core/status_macros.h"
#include "server/host.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

absl::Status LoadModule(const std::string& name, const std::filesystem::path& path,
                        const gpu::Options& options, Gpus& gpus) {
  absl::StatusOr<gpu::LoadedModule> module = gpu::LoadModule(path, options);
  std::vector<std::string> reasons =
      module.ok() ? module->skipped : std::vector{std::string(module.status().message())};
  for (std::string& reason : reasons) {
    spdlog::info("{} is not used: {}", name, reason);
    gpus.unused.push_back({name, std::move(reason)});
  }
  if (module.ok()) std::ranges::move(module->devices, std::back_inserter(gpus.devices));
  return module.status();
}

}  // namespace

absl::StatusOr<Gpus> LoadGpus(const Config& config) {
  Gpus gpus;
  if (config.gpu_module.empty()) {
    for (const std::string name : {"hip", "cuda"}) {
      const auto path = InstallPrefix() / "lib/tensormill" / ("libtensormill_" + name + ".so");
      LoadModule(name, path, config.gpu, gpus).IgnoreError();
    }
  } else if (config.gpu_module != "none") {
    const std::string stem = std::filesystem::path(config.gpu_module).stem().string();
    const absl::Status status =
        LoadModule(stem.substr(stem.rfind('_') + 1), config.gpu_module, config.gpu, gpus);
    // A module that finds no device is an ordinary day; a wrong path is a mistake.
    if (!status.ok() && !absl::IsUnavailable(status)) return At(status, "--gpu-module");
  }
  if (gpus.devices.empty() && config.require_gpu) {
    return absl::UnavailableError("--require-gpu is set, and no GPU is usable");
  }
  return gpus;
}

}  // namespace tensormill
