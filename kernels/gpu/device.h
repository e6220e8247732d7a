// One GPU: its pool of streams, its memory and its health.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/core/mutex.h"
#include "kernels/gpu/health.h"
#include "kernels/gpu/memory_pool.h"
#include "kernels/gpu/module_abi.h"
#include "kernels/gpu/stream.h"
#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

// The methods mean what GpuDevice's do, and are thread-safe.
class Device {
 public:
  // Says in `error` why it returns null.
  static std::unique_ptr<Device> Open(int ordinal, const DeviceOptions& options,
                                      std::string& error);
  // Has no streams yet: call Open.
  Device(int ordinal, const DeviceOptions& options, vendor::Properties properties);

  JobReport Run(const Job& job);
  vendor::Status Allocate(int64_t bytes, void*& data);
  void Free(void* data) { memory_.Free(data); }
  vendor::Status Register(void* data, int64_t bytes, bool read_only);
  void Unregister(void* data);

  const Health& health() const { return health_; }
  DeviceUsage usage() const;

 private:
  // Chooses this device for the calling thread, if it is in service.
  vendor::Status Enter();
  Stream& TakeStream() TM_EXCLUDES(mutex_);
  void ReturnStream(Stream& stream) TM_EXCLUDES(mutex_);

  const int ordinal_;
  const vendor::Properties properties_;
  const int64_t piece_bytes_;
  const int max_spinning_jobs_;
  Health health_;
  MemoryPool memory_;
  std::vector<std::unique_ptr<Stream>> streams_;

  mutable Mutex mutex_;
  CondVar stream_returned_;
  std::vector<Stream*> idle_streams_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::gpu
