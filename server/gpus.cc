#include "server/gpus.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "prometheus/gauge.h"
#include "server/gpu_guard/crash_record.h"
#include "server/gpu_guard/watch.h"
#include "server/host.h"
#include "server/memory/store/state_directory.h"
#include "spdlog/spdlog.h"
#include "tensormill/version.h"

namespace tensormill {
namespace {

// What an operator changes to mend a GPU, apart from the card and the module.
std::string HostSetup() {
  utsname system{};
  uname(&system);
  std::string setup = absl::StrCat(kVersion, "\n", system.release);
  for (const char* variable : {"HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES",
                               "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    if (const char* value = std::getenv(variable)) absl::StrAppend(&setup, "\n", variable, value);
  }
  return setup;
}

std::string UtcMinuteAfter(time_t unix_seconds) {
  unix_seconds += 60;
  tm parts{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%F %R UTC", gmtime_r(&unix_seconds, &parts));
  return text.data();
}

class GpuFinder {
 public:
  GpuFinder(const Config& config, const std::vector<std::filesystem::path>& crash_files)
      : options_(config.gpu) {
    if (crash_files.empty()) return;
    std::vector<gpu_guard::Crash> crashes;
    for (const std::filesystem::path& file : crash_files) {
      std::vector<gpu_guard::Crash> read = gpu_guard::ReadCrashes(file, time(nullptr));
      if (!read.empty()) files_with_crashes_.push_back(file.string());
      std::ranges::move(read, std::back_inserter(crashes));
    }
    verdicts_ = gpu_guard::Judge(std::move(crashes), config.gpu_crash_limit);
    gpu_guard::NoteCrashesIn(crash_files);
  }

  absl::Status Load(const std::string& name, const std::filesystem::path& path) {
    struct stat file {};
    stat(path.c_str(), &file);
    const std::string setup =
        absl::StrCat(host_setup_, "\n", name, "\n", file.st_size, "\n", file.st_mtime);
    const std::string module_word = gpu_guard::ModuleSuspect(setup);
    if (SetAside(name, module_word, "while loading it")) return absl::OkStatus();

    std::optional<gpu_guard::AtWork> at_work(gpu_guard::AddModuleSuspect(module_word, name));
    std::map<std::string, gpu_guard::Suspect*> suspects;
    const auto may_open = [&](const std::string& device, const std::string& description) {
      const std::string word =
          gpu_guard::DeviceSuspect(absl::StrCat(setup, "\n", device, "\n", description));
      if (SetAside(device, word, absl::StrCat("while using it (", description, ")"))) return false;
      at_work.emplace(*(suspects[device] = &gpu_guard::AddDeviceSuspect(word, device)));
      return true;
    };
    absl::StatusOr<gpu::LoadedModule> module = gpu::LoadModule(path, options_, may_open);
    at_work.reset();

    std::vector<std::string> reasons =
        module.ok() ? module->skipped : std::vector{std::string(module.status().message())};
    const bool partly = module.ok() && !module->devices.empty();
    for (std::string& reason : reasons) {
      spdlog::info("{}{} is not used: {}", partly ? "a device of " : "", name, reason);
      gpus_.unused.push_back({name, std::move(reason)});
    }
    if (!module.ok()) return module.status();
    for (std::unique_ptr<GpuDevice>& device : module->devices) {
      gauges_.Add({{"device", device->name()}}).Set(0);
      gpu_guard::Suspect& suspect = *suspects.at(device->name());
      gpus_.devices.push_back(gpu_guard::Watch(std::move(device), suspect));
    }
    return absl::OkStatus();
  }

  // Empty, or a clause for each that was set aside, to follow another.
  const std::string& set_aside() const { return set_aside_; }
  Gpus Take() { return std::move(gpus_); }

 private:
  // Returns whether the suspect is to be left alone, and if so tells everyone.
  bool SetAside(const std::string& name, const std::string& word, const std::string& when) {
    const auto found = verdicts_.find(word);
    if (found == verdicts_.end()) return false;
    const auto [crashes, until_unix_seconds] = found->second;
    std::string reason =
        absl::StrCat("it is set aside, because the server crashed ",
                     crashes == 1 ? "once" : absl::StrCat(crashes, " times"), " ", when,
                     ". To use it again, delete ", absl::StrJoin(files_with_crashes_, " and "),
                     " and restart the server. Any start after ",
                     UtcMinuteAfter(until_unix_seconds), " tries it too");
    spdlog::error("{} is not used: {}", name, reason);
    absl::StrAppend(&set_aside_, "; ", name, ": ", reason);
    gauges_.Add({{"device", name}}).Set(1);
    gpus_.unused.push_back({name, std::move(reason)});
    return true;
  }

  const gpu::Options& options_;
  const std::string host_setup_ = HostSetup();
  std::map<std::string, gpu_guard::Verdict> verdicts_;
  std::vector<std::string> files_with_crashes_;
  std::string set_aside_;
  Gpus gpus_{{}, {}, std::make_shared<prometheus::Registry>()};
  prometheus::Family<prometheus::Gauge>& gauges_ =
      prometheus::BuildGauge()
          .Name("tensormill_gpu_set_aside")
          .Help("1 for a GPU or a module that is not used because it made the server crash.")
          .Register(*gpus_.metrics);
};

void WarnIfNoneIsWritable(const std::vector<std::filesystem::path>& crash_files) {
  std::vector<std::string> directories;
  for (const std::filesystem::path& file : crash_files) {
    if (StateDirectory(file.parent_path()).CheckWritable().ok()) return;
    directories.push_back(file.parent_path().string());
  }
  if (directories.empty()) return;
  spdlog::warn("a GPU that makes the server crash cannot be set aside until {} can be written",
               absl::StrJoin(directories, " or "));
}

}  // namespace

absl::StatusOr<Gpus> LoadGpus(const Config& config,
                              const std::vector<std::filesystem::path>& crash_files) {
  GpuFinder finder(config, crash_files);
  if (config.gpu_module.empty()) {
    for (const std::string name : {"hip", "cuda"}) {
      const auto path = InstallPrefix() / "lib/tensormill" / ("libtensormill_" + name + ".so");
      finder.Load(name, path).IgnoreError();
    }
  } else if (config.gpu_module != "none") {
    const std::string stem = std::filesystem::path(config.gpu_module).stem().string();
    const absl::Status status = finder.Load(stem.substr(stem.rfind('_') + 1), config.gpu_module);
    // A module that finds no device is an ordinary day; a wrong path is a mistake.
    if (!status.ok() && !absl::IsUnavailable(status)) return At(status, "--gpu-module");
  }
  Gpus gpus = finder.Take();
  if (gpus.devices.empty() && config.require_gpu) {
    return absl::UnavailableError(
        absl::StrCat("--require-gpu is set, and no GPU is usable", finder.set_aside()));
  }
  if (!gpus.devices.empty()) WarnIfNoneIsWritable(crash_files);
  return gpus;
}

}  // namespace tensormill
