// The module's function table.
#include <cstdio>
#include <string>

#include "kernels/gpu/device.h"
#include "kernels/gpu/module_abi.h"

namespace tensormill::gpu {
namespace {

template <typename Text>
void Say(const std::string& text, Text* out) {
  std::snprintf(out->text, sizeof(out->text), "%s", text.c_str());
}

bool Succeeded(const vendor::Status& status, ModuleText* error) {
  if (!status.ok()) Say(status.text, error);
  return status.ok();
}

int CountDevices(ModuleLines* left_out) {
  std::string why_none;
  const int count = vendor::CountDevices(why_none);
  Say(why_none, left_out);
  return count;
}

bool Describe(int ordinal, ModuleText* description, ModuleText* error) {
  vendor::Properties properties;
  const vendor::Status status = vendor::Describe(ordinal, properties);
  Say(properties.description, description);
  return Succeeded(status, error);
}

Device* Open(int ordinal, const DeviceOptions* options, ModuleText* error) {
  std::string why_not;
  std::unique_ptr<Device> device = Device::Open(ordinal, *options, why_not);
  Say(why_not, error);
  return device.release();
}

void* Allocate(Device* device, int64_t bytes, ModuleText* error) {
  void* data = nullptr;
  return Succeeded(device->Allocate(bytes, data), error) ? data : nullptr;
}

bool Register(Device* device, void* data, int64_t bytes, bool read_only, ModuleText* error) {
  return Succeeded(device->Register(data, bytes, read_only), error);
}

bool InService(const Device* device, ModuleText* error) {
  if (!device->health().lost()) return true;
  Say(device->health().cause(), error);
  return false;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const ModuleTable* TensormillGpuModule() {
  static const ModuleTable table{
      .abi_version = kModuleVersion,
      .runtime = vendor::RuntimeName(),
      .pins_pages = vendor::PinsPages(),
      .count_devices = CountDevices,
      .describe = Describe,
      .open = Open,
      .close = [](Device* device) { delete device; },
      .run = [](Device* device, const Job* job, JobReport* report) { *report = device->Run(*job); },
      .allocate = Allocate,
      .free = [](Device* device, void* data) { device->Free(data); },
      .register_host = Register,
      .unregister_host = [](Device* device, void* data) { device->Unregister(data); },
      .in_service = InService,
      .usage = [](const Device* device, DeviceUsage* usage) { *usage = device->usage(); },
  };
  return &table;
}

}  // namespace tensormill::gpu
