// Times jobs on a GPU module, and beside them the runtime's own copies. Every failure throws.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bench/gpu/workloads.h"
#include "kernels/core/backend.h"
#include "kernels/gpu/vendor/runtime.h"
#include "kernels/plan/program.h"

namespace tensormill::bench {

struct Timing {
  double median_seconds;
  double spread;  // between the quartiles, as a share of the median
};

// Takes turns among `contestants`, each of which returns its time, after one round to warm up.
std::vector<Timing> Race(int rounds, const std::vector<std::function<double()>>& contestants);

class Rig {
 public:
  using Block = std::shared_ptr<void>;

  // `device` must be the runtime's first.
  explicit Rig(GpuDevice& device);

  GpuDevice& device() { return device_; }
  Block Allocate(Memory memory, int64_t bytes);
  Block AllocatePinned(int64_t bytes);

  // The runtime's copy, from any memory.
  void Copy(gpu::vendor::Direction direction, void* to, const void* from, int64_t bytes);
  // Uploads `bytes` and downloads `bytes_back`, and spins until that is done.
  void Transfer(void* device, void* pinned, int64_t bytes, int64_t bytes_back);
  // The device's time for a copy within its memory, taken as a job's compute time is.
  double TimeDeviceCopy(void* to, const void* from, int64_t bytes);

 private:
  void Finish();

  GpuDevice& device_;
  gpu::vendor::Stream stream_ = nullptr;
  gpu::vendor::Event start_ = nullptr;
  gpu::vendor::Event end_ = nullptr;
};

// One op, planned, with all its tensors in one kind of memory.
class Trial {
 public:
  Trial(Rig& rig, const Op& op, const HostTensors& inputs, Memory memory);

  JobReport Run();
  // Runs, and compares elements from all over the first output.
  void Check(const Workload::Answer& answer);

  // Of the inputs and the first output.
  int64_t bytes() const;
  std::string kernel_names() const;

 private:
  Rig& rig_;
  Memory memory_;
  Program program_;
  std::vector<Rig::Block> blocks_;
  std::vector<const char*> names_;
};

// Times an op on the device, and a copy that moves as many bytes, each with the cache flushed.
class FloorRace {
 public:
  explicit FloorRace(Rig& rig);
  std::vector<Timing> Run(Trial& trial, int rounds);

 private:
  Rig& rig_;
  Trial flush_;  // only reads, so it leaves nothing to be written back
};

}  // namespace tensormill::bench
