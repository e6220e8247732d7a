#include "server/engine/split.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/strided_copy.h"

namespace tensormill {
namespace {

// A host kernel's operand.
struct Handover {
  Operand* place;
  int64_t bytes;
  BufferUse use;  // kInput or kOutput
};

absl::InlinedVector<Handover, 4> HandoversOf(Kernel& kernel) {
  absl::InlinedVector<Handover, 4> handovers;
  VisitPlan(kernel, [&]<typename KernelPlan>(const KernelPlan& plan) {
    if constexpr (kIsHostOnly<KernelPlan>) {
      for (int i = 0; i < kMaxKernelInputs; ++i) {
        if (kernel.in[i].buffer < 0) continue;
        handovers.push_back({&kernel.in[i], plan.InputBytes(i), BufferUse::kInput});
      }
      for (int i = 0; i < kMaxKernelOutputs; ++i) {
        if (kernel.out[i].buffer < 0) continue;
        handovers.push_back({&kernel.out[i], plan.OutputBytes(i), BufferUse::kOutput});
      }
    }
  });
  return handovers;
}

// One of the two is on the GPU. The time is added to `total`, which takes over any failure.
bool CopyAcross(Buffer from, Buffer to, const StageContext& context, JobReport& total) {
  const Kernel copy = PlanStridedCopy({DType::kUInt8, {to.bytes}}, {1});
  from.use = BufferUse::kInput;
  to.use = BufferUse::kOutput;
  const Buffer buffers[] = {from, to};
  const char* name = nullptr;
  const JobReport report = context.placed.Run({.kernels = &copy,
                                               .kernel_count = 1,
                                               .buffers = buffers,
                                               .buffer_count = 2,
                                               .kernel_names = &name,
                                               .commit_kernel = 1,
                                               .should_stop = context.should_stop,
                                               .context = context.run});
  if (report.outcome != Outcome::kDone) {
    total = report;
    return false;
  }
  (to.memory == Memory::kDevice ? total.copy_in_seconds : total.copy_out_seconds) +=
      report.copy_in_seconds + report.compute_seconds + report.copy_out_seconds;
  return true;
}

Job PartOfProgram(std::span<const Kernel> kernels, std::span<const Buffer> buffers, int first,
                  const StageContext& context) {
  return {.kernels = kernels.data(),
          .kernel_count = static_cast<int>(kernels.size()),
          .buffers = buffers.data(),
          .buffer_count = static_cast<int>(buffers.size()),
          .kernel_names = context.kernel_names + first,
          .commit_kernel = static_cast<int>(kernels.size()),
          .should_stop = context.should_stop,
          .context = context.run};
}

class HostStage final : public Stage {
 public:
  HostStage(const Program& program, int kernel) : program_(program), kernel_(kernel) {}

  bool host_only() const override { return true; }
  double PredictSeconds(const Rates& rates) const override {
    return rates.ComputeSeconds({&program_.kernels[kernel_], 1});
  }

  // Each operand becomes a buffer of its own, on the host.
  absl::StatusOr<JobReport> Run(const StageContext& context) const override {
    Kernel kernel = program_.kernels[kernel_];
    absl::InlinedVector<Buffer, 4> places;
    absl::InlinedVector<Buffer, 4> on_host;
    absl::InlinedVector<Block, 4> blocks;
    for (const auto& [operand, bytes, use] : HandoversOf(kernel)) {
      const Buffer& whole = context.buffers[operand->buffer];
      void* data = static_cast<char*>(whole.data) + operand->offset_bytes;
      places.push_back({data, bytes, whole.memory, use});
      if (whole.memory == Memory::kDevice) {
        TM_ASSIGN_OR_RETURN(blocks.emplace_back(), context.pool.Take(bytes));
        data = blocks.back().data();
      }
      *operand = {static_cast<int>(on_host.size()), 0};
      on_host.push_back({data, bytes, Memory::kHost, use});
    }
    JobReport total{};
    const auto hand_over = [&](BufferUse use, const auto& from, const auto& to) {
      for (size_t i = 0; i < places.size(); ++i) {
        if (places[i].use != use || places[i].memory != Memory::kDevice) continue;
        if (!CopyAcross(from[i], to[i], context, total)) return false;
      }
      return true;
    };
    if (!hand_over(BufferUse::kInput, places, on_host)) return total;
    TM_ASSIGN_OR_RETURN(const JobReport report,
                        RunKernels(PartOfProgram({&kernel, 1}, on_host, kernel_, context), program_,
                                   kernel_, context));
    if (report.outcome != Outcome::kDone) return report;
    total.compute_seconds = report.compute_seconds;
    hand_over(BufferUse::kOutput, on_host, places);
    return total;
  }

 private:
  const Program& program_;
  const int kernel_;
};

class GpuStage final : public Stage {
 public:
  GpuStage(const Program& program, int first, int count, std::vector<bool> touched)
      : program_(program),
        kernels_(&program.kernels[first], count),
        first_(first),
        touched_(std::move(touched)) {}

  double PredictSeconds(const Rates& rates) const override {
    return rates.ComputeSeconds(kernels_);
  }

  absl::StatusOr<JobReport> Run(const StageContext& context) const override {
    absl::InlinedVector<Buffer, 8> buffers(touched_.size(), Buffer{.use = BufferUse::kUnused});
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (touched_[i]) buffers[i] = context.buffers[i];
    }
    return RunKernels(PartOfProgram(kernels_, buffers, first_, context), program_, first_, context);
  }

 private:
  const Program& program_;
  const std::span<const Kernel> kernels_;
  const int first_;
  const std::vector<bool> touched_;  // for each of the program's buffers
};

// Brings an output that was carried to its destination.
class DeliveryStage final : public Stage {
 public:
  DeliveryStage(int from, int to) : from_(from), to_(to) {}

  // The request's traffic counts each output already.
  double PredictSeconds(const Rates& rates) const override { return rates.job_seconds; }

  absl::StatusOr<JobReport> Run(const StageContext& context) const override {
    JobReport report{};
    const Buffer& destination = context.buffers[to_];
    if (destination.use == BufferUse::kUnused) return report;
    CopyAcross(context.buffers[from_], destination, context, report);
    return report;
  }

 private:
  const int from_;
  const int to_;
};

std::vector<bool> TouchedBuffers(const Program& program, int first, int end) {
  std::vector<bool> touched(program.buffers.size());
  const auto note = [&](const Operand& operand) {
    if (operand.buffer >= 0) touched[operand.buffer] = true;
  };
  for (int k = first; k < end; ++k) {
    std::ranges::for_each(program.kernels[k].in, note);
    std::ranges::for_each(program.kernels[k].out, note);
  }
  return touched;
}

}  // namespace

Split SplitAtHostKernels(const Program& program, int buffer_count) {
  Split split;
  std::vector<int> users(program.buffers.size());
  const auto is_host_only = [&](int k) { return IsHostOnly(program.kernels[k].kind); };
  for (int first = 0, end = 1; first < std::ssize(program.kernels); first = end++) {
    while (!is_host_only(first) && end < std::ssize(program.kernels) && !is_host_only(end)) ++end;
    std::vector<bool> touched = TouchedBuffers(program, first, end);
    for (size_t i = 0; i < users.size(); ++i) users[i] += touched[i] ? 1 : 0;
    if (is_host_only(first)) {
      split.stages.push_back(std::make_unique<HostStage>(program, first));
    } else {
      split.stages.push_back(
          std::make_unique<GpuStage>(program, first, end - first, std::move(touched)));
    }
  }
  for (int i = 0; i < std::ssize(users); ++i) {
    const bool is_output = program.buffers[i].use == BufferUse::kOutput && users[i] > 1;
    if (!is_output && program.buffers[i].use != BufferUse::kScratch) continue;
    if (is_output) split.stages.push_back(std::make_unique<DeliveryStage>(i, buffer_count));
    split.carried.push_back(i);
    ++buffer_count;
  }
  for (Kernel kernel : program.kernels) {
    for (const auto& [operand, bytes, use] : HandoversOf(kernel)) {
      if (std::ranges::count(split.carried, operand->buffer) == 0) continue;
      auto& traffic = use == BufferUse::kInput ? split.handovers.out : split.handovers.in;
      traffic[Traffic::kStaged] += static_cast<double>(bytes);
    }
  }
  return split;
}

}  // namespace tensormill
