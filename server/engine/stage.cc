#include "server/engine/stage.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/plan/strided_copy.h"

namespace tensormill {
namespace {

absl::StatusOr<JobReport> RunWithWorkspace(Job job, const StageContext& context) {
  Block workspace;
  const std::span kernels(job.kernels, job.kernel_count);
  if (const int64_t bytes = context.backend.WorkspaceBytes(kernels); bytes > 0) {
    TM_ASSIGN_OR_RETURN(workspace, context.pool.Take(bytes));
  }
  job.workspace = workspace.data();
  return context.backend.Run(job);
}

class KernelStage final : public Stage {
 public:
  explicit KernelStage(const Program& program) : program_(program) {}

  absl::Status CheckFitsGpu() const override {
    const auto too_long = std::ranges::find_if(program_.kernels, IsTooLongForGpu);
    if (too_long == program_.kernels.end()) return absl::OkStatus();
    return Invalid(
        "step ", program_.kernel_steps[too_long - program_.kernels.begin()],
        " could keep a GPU busy for too long, expected less work in one step, or the CPU");
  }

  double PredictSeconds(const Rates& rates) const override {
    return rates.ComputeSeconds(program_.kernels);
  }

  absl::StatusOr<JobReport> Run(const StageContext& context) const override {
    Job job = program_.MakeJob(context.kernel_names);
    job.buffers = context.buffers.data();
    job.may_commit = context.may_commit;
    job.should_stop = context.should_stop;
    job.context = context.run;
    return RunKernels(job, program_, 0, context);
  }

 private:
  const Program& program_;
};

class StridedCopyStage final : public Stage {
 public:
  StridedCopyStage(const Kernel& copy, int from, int to) : copy_(copy), from_(from), to_(to) {}

  bool host_only() const override { return true; }
  double PredictSeconds(const Rates& rates) const override {
    return rates.ComputeSeconds({&copy_, 1});
  }

  absl::StatusOr<JobReport> Run(const StageContext& context) const override {
    Buffer buffers[] = {context.buffers[from_], context.buffers[to_]};
    buffers[0].use = BufferUse::kInput;
    const char* name = nullptr;
    TM_ASSIGN_OR_RETURN(const JobReport report, RunWithWorkspace({.kernels = &copy_,
                                                                  .kernel_count = 1,
                                                                  .buffers = buffers,
                                                                  .buffer_count = 2,
                                                                  .kernel_names = &name,
                                                                  .commit_kernel = 1},
                                                                 context));
    return JobReport{.outcome = report.outcome, .copy_out_seconds = report.compute_seconds};
  }

 private:
  const Kernel copy_;
  const int from_;
  const int to_;
};

}  // namespace

absl::StatusOr<JobReport> RunKernels(const Job& job, const Program& program, int first,
                                     const StageContext& context) {
  TM_ASSIGN_OR_RETURN(JobReport report, RunWithWorkspace(job, context));
  report.fault.kernel += first;
  TM_RETURN_IF_ERROR(program.Explain(report));
  return report;
}

std::unique_ptr<const Stage> MakeKernelStage(const Program& program) {
  return std::make_unique<KernelStage>(program);
}

std::unique_ptr<const Stage> MakeStridedCopyStage(const TensorType& type, const Dims& strides,
                                                  int from, int to) {
  return std::make_unique<StridedCopyStage>(PlanStridedCopy(type, strides), from, to);
}

}  // namespace tensormill
