// Opens a module with dlopen, checks its version, and wraps each device that its function table
// can open in a GpuDevice.
#include "kernels/gpu/loader.h"

#include <dlfcn.h>

#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/core/status_macros.h"
#include "kernels/gpu/module_abi.h"

namespace tensormill::gpu {
namespace {

class ModuleDevice final : public GpuDevice {
 public:
  ModuleDevice(const ModuleTable& table, Device* device, std::string name, std::string description,
               int streams)
      : table_(table),
        device_(device, table.close),
        name_(std::move(name)),
        description_(std::move(description)),
        streams_(streams) {}

  const std::string& name() const override { return name_; }
  const std::string& description() const override { return description_; }
  int parallelism() const override { return streams_; }
  int64_t WorkspaceBytes(std::span<const Kernel> /*kernels*/) const override { return 0; }

  JobReport Run(const Job& job) override {
    JobReport report{};
    table_.run(device_.get(), &job, &report);
    return report;
  }

  absl::StatusOr<void*> Allocate(int64_t bytes) override {
    ModuleText error{};
    if (void* data = table_.allocate(device_.get(), bytes, &error)) return data;
    TM_RETURN_IF_ERROR(health());
    return absl::ResourceExhaustedError(
        absl::StrCat(name_, " has no room for ", bytes, " bytes: ", error.text));
  }

  void Free(void* data) override { table_.free(device_.get(), data); }

  bool pins_pages() const override { return table_.pins_pages; }

  absl::Status Register(void* data, int64_t bytes, bool read_only) override {
    ModuleText error{};
    if (table_.register_host(device_.get(), data, bytes, read_only, &error)) {
      return absl::OkStatus();
    }
    return absl::UnavailableError(
        absl::StrCat(name_, " cannot register ", bytes, " bytes of host memory: ", error.text));
  }

  void Unregister(void* data) override { table_.unregister_host(device_.get(), data); }

  absl::Status health() const override {
    ModuleText cause{};
    if (table_.in_service(device_.get(), &cause)) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(name_, " has left service: ", cause.text));
  }

  Usage usage() const override {
    DeviceUsage usage{};
    table_.usage(device_.get(), &usage);
    return {usage.streams_busy, usage.device_bytes, usage.pinned_bytes};
  }

 private:
  const ModuleTable& table_;
  std::unique_ptr<Device, void (*)(Device*)> device_;
  std::string name_;
  std::string description_;
  int streams_;
};

absl::StatusOr<const ModuleTable*> OpenTable(const std::filesystem::path& path) {
  // Given a bare file name, dlopen would search the system's folders instead.
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  if (error) return absl::NotFoundError(absl::StrCat(path.string(), ": no such file"));

  // GPU runtimes start threads and register exit handlers, so they cannot be unloaded.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        path.string(), " cannot be loaded (is its GPU runtime installed?): ", dlerror()));
  }
  const auto entry = reinterpret_cast<ModuleEntry>(dlsym(library, kModuleEntry));
  if (entry == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(path.string(), " is not a Tensormill GPU module: it lacks ", kModuleEntry));
  }
  const ModuleTable* table = entry();
  if (table->abi_version != kModuleVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat(path.string(), " has interface version ", table->abi_version, ", expected ",
                     kModuleVersion, ": build it from the same source as this program"));
  }
  return table;
}

}  // namespace

absl::StatusOr<LoadedModule> LoadModule(const std::filesystem::path& path, const Options& options,
                                        const MayOpen& may_open) {
  if (options.streams_per_device < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "streams_per_device is ", options.streams_per_device, ", expected at least 1"));
  }
  if (!(options.hang_seconds > 0)) {
    return absl::InvalidArgumentError(
        absl::StrCat("hang_seconds is ", options.hang_seconds, ", expected more than 0"));
  }
  TM_ASSIGN_OR_RETURN(const ModuleTable* table, OpenTable(path));

  ModuleLines left_out{};
  const int count = table->count_devices(&left_out);
  LoadedModule module{.skipped = absl::StrSplit(left_out.text, '\n', absl::SkipEmpty())};
  if (count == 0) {
    return absl::UnavailableError(
        absl::StrCat("no ", table->runtime, " device: ", absl::StrJoin(module.skipped, "; ")));
  }

  ModuleText error{};
  std::vector<std::tuple<int, std::string, std::string>> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    std::string name = absl::StrCat(table->runtime, ":", ordinal);
    if (ModuleText description{}; table->describe(ordinal, &description, &error)) {
      found.emplace_back(ordinal, std::move(name), description.text);
    } else {
      module.skipped.push_back(absl::StrCat(name, ": ", error.text));
    }
  }
  const DeviceOptions device_options{options.streams_per_device, options.hang_seconds,
                                     options.spinning_jobs};
  for (const auto& [ordinal, name, description] : found) {
    if (may_open && !may_open(name, description)) continue;
    if (Device* device = table->open(ordinal, &device_options, &error)) {
      module.devices.push_back(std::make_unique<ModuleDevice>(*table, device, name, description,
                                                              options.streams_per_device));
    } else {
      module.skipped.push_back(absl::StrCat(name, ": ", error.text));
    }
  }
  if (module.devices.empty() && !module.skipped.empty()) {
    return absl::UnavailableError(absl::StrJoin(module.skipped, "; "));
  }
  return module;
}

}  // namespace tensormill::gpu
