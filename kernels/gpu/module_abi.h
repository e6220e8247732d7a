// All that passes between the server and a GPU module: one table of functions over plain structs.
// Any change here raises kModuleTableRevision.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"

namespace tensormill::gpu {

inline constexpr uint32_t kModuleTableRevision = 2;
inline constexpr uint32_t kModuleVersion = 1'000'000 * kModuleTableRevision + kModuleAbiVersion;

// A terminated string, filled by the module.
struct ModuleText {
  char text[400];
};

// A terminated string of lines.
struct ModuleLines {
  char text[4000];
};

struct DeviceOptions {
  int streams;
  double hang_seconds;
  int spinning_jobs;
};

struct DeviceUsage {
  int streams_busy;
  int64_t device_bytes;
  int64_t pinned_bytes;
};

class Device;  // opaque outside the module

// The functions mean what GpuDevice's methods do. One that fails returns 0, null or false, and
// says why in `error`.
struct ModuleTable {
  uint32_t abi_version;  // first in every version
  const char* runtime;   // "hip" or "cuda"
  bool pins_pages;

  // Even if it finds some, `left_out` says why others are not counted.
  int (*count_devices)(ModuleLines* left_out);
  // Puts no work on the device.
  bool (*describe)(int ordinal, ModuleText* description, ModuleText* error);
  // Succeeds only once the device has run a test kernel.
  Device* (*open)(int ordinal, const DeviceOptions* options, ModuleText* error);
  void (*close)(Device* device);

  void (*run)(Device* device, const Job* job, JobReport* report);
  void* (*allocate)(Device* device, int64_t bytes, ModuleText* error);
  void (*free)(Device* device, void* data);
  bool (*register_host)(Device* device, void* data, int64_t bytes, bool read_only,
                        ModuleText* error);
  void (*unregister_host)(Device* device, void* data);
  bool (*in_service)(const Device* device, ModuleText* error);
  void (*usage)(const Device* device, DeviceUsage* usage);
};

// A module's only exported symbol.
inline constexpr char kModuleEntry[] = "TensormillGpuModule";
using ModuleEntry = const ModuleTable* (*)();

}  // namespace tensormill::gpu
