// A module from another version of the project.
#include "kernels/gpu/module_abi.h"

extern "C" const tensormill::gpu::ModuleTable* TensormillGpuModule() {
  static const tensormill::gpu::ModuleTable table{.abi_version = 0};
  return &table;
}
