// Something that runs jobs: the CPU or one GPU.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/job.h"

namespace tensormill {

// Every method may be called from many threads at once.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu", or a GPU such as "hip:0".
  virtual const std::string& name() const = 0;
  // The hardware and the code that drives it, for people.
  virtual const std::string& description() const = 0;
  // Threads on the CPU, streams on a GPU.
  virtual int parallelism() const = 0;

  // The host memory that Job::workspace must have for these kernels.
  virtual int64_t WorkspaceBytes(std::span<const Kernel> kernels) const = 0;

  // Returns once the job has ended and none of its buffers is in use. A GPU waits for a free
  // stream.
  virtual JobReport Run(const Job& job) = 0;
};

class GpuDevice : public Backend {
 public:
  struct Usage {
    int streams_busy;
    int64_t device_bytes;  // taken from the runtime, idle pooled blocks included
    int64_t pinned_bytes;
  };

  // Device memory that outlives a job, from the device's pool. RESOURCE_EXHAUSTED if there is none.
  virtual absl::StatusOr<void*> Allocate(int64_t bytes) = 0;
  virtual void Free(void* data) = 0;

  // Whether Register holds on to the pages. If not, the device follows the CPU's mapping and stalls
  // or faults where a file has shrunk under it, so only memory that cannot shrink may be
  // registered.
  virtual bool pins_pages() const = 0;
  // Lets every device of this module transfer host memory directly. Where this fails, pass the
  // memory as Memory::kHost. No job may be using a range that is unregistered.
  virtual absl::Status Register(void* data, int64_t bytes, bool read_only) = 0;
  virtual void Unregister(void* data) = 0;

  // OK while the device is in service; then UNAVAILABLE, with the cause, for good.
  virtual absl::Status health() const = 0;
  virtual Usage usage() const = 0;
};

}  // namespace tensormill
