#include "kernels/cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/pool.h"
#include "kernels/cpu/simd/targets.h"

namespace tensormill::cpu {
namespace {

KernelArgs ArgsOf(const Kernel& kernel, const Job& job) {
  const auto address = [&](const Operand& operand) -> char* {
    if (operand.buffer < 0) return nullptr;
    return static_cast<char*>(job.buffers[operand.buffer].data) + operand.offset_bytes;
  };
  KernelArgs args{};
  std::transform(kernel.in, kernel.in + kMaxKernelInputs, args.in, address);
  std::transform(kernel.out, kernel.out + kMaxKernelOutputs, args.out, address);
  return args;
}

const char* RunKernel(const Kernel& kernel, const KernelArgs& args, Context& context,
                      std::optional<IndexFault>& fault) {
  switch (kernel.kind) {
    case KernelKind::kReorder:
      return Run(kernel.plan.reorder, args, context);
    case KernelKind::kReduce:
      return Run(kernel.plan.reduce, args, context);
    case KernelKind::kIndexReduce:
      return Run(kernel.plan.index_reduce, args, context);
    case KernelKind::kTopK:
      return Run(kernel.plan.top_k, args, context);
    case KernelKind::kMap:
      return Run(kernel.plan.map, args, context);
    case KernelKind::kLocate:
      return Run(kernel.plan.locate, args, context, fault);
    case KernelKind::kScatter:
      return Run(kernel.plan.scatter, args, context);
    case KernelKind::kGather:
      return Run(kernel.plan.gather, args, context);
    case KernelKind::kImage:
      return Run(kernel.plan.image, args, context);
    case KernelKind::kNms:
      return Run(kernel.plan.nms, args, context);
  }
  __builtin_unreachable();
}

int64_t KernelWorkspaceBytes(const Kernel& kernel, int threads) {
  switch (kernel.kind) {
    case KernelKind::kReduce:
      return WorkspaceBytes(kernel.plan.reduce, threads);
    case KernelKind::kIndexReduce:
      return WorkspaceBytes(kernel.plan.index_reduce, threads);
    case KernelKind::kTopK:
      return WorkspaceBytes(kernel.plan.top_k, threads);
    case KernelKind::kScatter:
      return WorkspaceBytes(kernel.plan.scatter, threads);
    case KernelKind::kNms:
      return WorkspaceBytes(kernel.plan.nms, threads);
    default:
      return 0;
  }
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : pool_(options.threads),
        description_(absl::StrCat(simd::CurrentTarget(), ", Highway ", simd::HighwayVersion(),
                                  ", oneDNN ", OneDnnVersion())) {}

  const std::string& name() const override { return name_; }
  const std::string& description() const override { return description_; }
  int parallelism() const override { return pool_.threads(); }

  int64_t WorkspaceBytes(std::span<const Kernel> kernels) const override {
    int64_t bytes = 0;
    for (const Kernel& kernel : kernels) {
      bytes = std::max(bytes, KernelWorkspaceBytes(kernel, pool_.threads()));
    }
    return bytes;
  }

  JobReport Run(const Job& job) override {
    const auto start = std::chrono::steady_clock::now();
    JobReport report{};
    report.outcome = RunKernels(job, report.fault);
    report.compute_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return report;
  }

 private:
  Outcome RunKernels(const Job& job, IndexFault& first_fault) {
    Context context(pool_, job);
    for (int i = 0; i < job.kernel_count; ++i) {
      if (context.ShouldStop()) return Outcome::kStopped;
      if (i == job.commit_kernel) {
        if (job.may_commit != nullptr && !job.may_commit(job.context)) return Outcome::kStopped;
        context.Commit();
      }
      std::optional<IndexFault> fault;
      job.kernel_names[i] = RunKernel(job.kernels[i], ArgsOf(job.kernels[i], job), context, fault);
      if (context.stopped()) return Outcome::kStopped;
      if (fault) {
        first_fault = {.kernel = i, .position = fault->position, .value = fault->value};
        return Outcome::kBadIndex;
      }
    }
    return Outcome::kDone;
  }

  Pool pool_;
  const std::string name_ = "cpu";
  const std::string description_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(const Options& options) {
  return std::make_unique<CpuBackend>(options);
}

std::vector<std::string> SimdTargets() { return simd::Targets(); }

absl::Status UseSimdTarget(const std::string& target) {
  if (simd::UseTarget(target)) return absl::OkStatus();
  return Invalid("the SIMD target is ", Quoted(target), ", expected one of ",
                 absl::StrJoin(SimdTargets(), ", "));
}

}  // namespace tensormill::cpu
