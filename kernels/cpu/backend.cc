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
    const auto needs = [&](const auto& plan) { return cpu::WorkspaceBytes(plan, pool_.threads()); };
    int64_t bytes = 0;
    for (const Kernel& kernel : kernels) bytes = std::max(bytes, VisitPlan(kernel, needs));
    return bytes;
  }

  JobReport Run(const Job& job) override {
    const auto start = std::chrono::steady_clock::now();
    JobReport report{};
    report.outcome = RunKernels(job, report);
    report.compute_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return report;
  }

 private:
  Outcome RunKernels(const Job& job, JobReport& report) {
    Context context(pool_, job);
    for (int i = 0; i < job.kernel_count; ++i) {
      if (context.ShouldStop()) return Outcome::kStopped;
      if (i == job.commit_kernel) {
        if (job.may_commit != nullptr && !job.may_commit(job.context)) return Outcome::kStopped;
        context.Commit();
      }
      const KernelArgs args = ArgsOf(job.kernels[i], job);
      const auto run = [&](const auto& plan) { return cpu::Run(plan, args, context); };
      job.kernel_names[i] = VisitPlan(job.kernels[i], run);
      if (context.stopped()) return Outcome::kStopped;
      if (const std::optional<IndexFault> fault = context.bad_index()) {
        report.fault = {.kernel = i, .position = fault->position, .value = fault->value};
        return Outcome::kBadIndex;
      }
      if (!context.bad_file().empty()) {
        report.fault.kernel = i;
        context.bad_file().copy(report.message, sizeof(report.message) - 1);
        return Outcome::kBadFile;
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
