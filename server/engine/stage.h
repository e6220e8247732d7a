// One part of a plan: something that one device does in one go.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"
#include "kernels/plan/program.h"
#include "server/engine/rates.h"
#include "server/memory/buffer_pool.h"

namespace tensormill {

// What belongs to one run of a plan, and is lent to each of its stages in turn.
struct StageContext {
  Backend& backend;  // that runs the stage
  Backend& placed;   // that the request is placed on
  BufferPool& pool;
  std::span<const Buffer> buffers;
  const char** kernel_names;  // for each of the program's kernels
  // As in Job.
  bool (*may_commit)(void* run);
  bool (*should_stop)(void* run);
  void* run;
};

// Immutable, so many runs may use it at once.
class Stage {
 public:
  virtual ~Stage() = default;

  // Such a stage runs on the CPU wherever the request is placed.
  virtual bool host_only() const { return false; }
  // Why a GPU must not be given it, if so.
  virtual absl::Status CheckFitsGpu() const { return absl::OkStatus(); }
  virtual double PredictSeconds(const Rates& rates) const = 0;

  // A status is an ordinary failure of the request, such as a bad index or a lack of memory. The
  // report tells of a stop, or of a failure of the device.
  virtual absl::StatusOr<JobReport> Run(const StageContext& context) const = 0;
};

using Stages = std::vector<std::shared_ptr<const Stage>>;

// For a stage's Run: a job of the kernels of `program` from `first` on, which needs a workspace
// yet.
absl::StatusOr<JobReport> RunKernels(const Job& job, const Program& program, int first,
                                     const StageContext& context);

// Runs the kernels of `program`, which outlives it.
std::unique_ptr<const Stage> MakeKernelStage(const Program& program);
// Copies a dense result, in buffer `from`, to a view with these strides, in buffer `to`.
std::unique_ptr<const Stage> MakeStridedCopyStage(const TensorType& type, const Dims& strides,
                                                  int from, int to);

}  // namespace tensormill
