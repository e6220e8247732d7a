// Each kernel's cost and probe.
#include "kernels/plan/cost.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "kernels/plan/probe.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

Program CompileOne(const Op& op, const std::vector<ProgramInput>& inputs) {
  const Step step{.op = op};
  const ProgramOutput first_output;
  return Compile(inputs, {&step, 1}, {&first_output, 1}).value();
}

TEST(Probes, EndWithTheirKernelFitTheirMemoryAndGrow) {
  std::vector<bool> probed(kKernelKindCount);
  for (int number = 0; number < kKernelKindCount; ++number) {
    const auto kind = static_cast<KernelKind>(number);
    double effort = 0;
    for (const int64_t bytes : {4 << 10, 1 << 20, 64 << 20}) {
      SCOPED_TRACE(testing::Message() << "kernel " << number << ", " << bytes << " bytes");
      const std::optional<Probe> probe = MakeProbe(kind, bytes);
      if (!probe) continue;
      const Program program = CompileOne(probe->op, probe->inputs);
      EXPECT_EQ(program.kernels.back().kind, kind);
      for (const Kernel& kernel : program.kernels) probed[static_cast<int>(kernel.kind)] = true;
      for (const Buffer& buffer : program.buffers) {
        if (buffer.use == BufferUse::kScratch) continue;
        EXPECT_LE(buffer.bytes, std::max(bytes, Probe::Table().type.bytes()));
      }
      EXPECT_GT(Effort(program.kernels.back()), effort);
      effort = Effort(program.kernels.back());
      EXPECT_FALSE(IsTooLongForGpu(program.kernels.back()));
    }
  }
  probed[static_cast<int>(KernelKind::kDecode)] = true;  // no probe's numbers make a file
  probed[static_cast<int>(KernelKind::kLocate)] = true;  // Scatter's and Gather's do its work
  EXPECT_EQ(probed, std::vector<bool>(kKernelKindCount, true));
}

TEST(Costs, WeighSlowFormsInTheEffortAlone) {
  const std::vector<ProgramInput> x = {{.type = {DType::kFloat32, {10, 99}}}};
  const Kernel sum = CompileOne(ReduceOp{.axes = {1}}, x).kernels.back();
  const Kernel slow = CompileOne(ReduceOp{ReduceKind::kLogSumExp, {1}}, x).kernels.back();
  EXPECT_EQ(WorkBytes(sum), 4000);
  EXPECT_EQ(Effort(sum), 4000);
  EXPECT_EQ(WorkBytes(slow), 4000);
  EXPECT_EQ(Effort(slow), 16000);
}

TEST(Costs, KeepLongSuppressionsOffAGpu) {
  const auto nms = [](int64_t count) {
    const ProgramInput threshold{.type = {DType::kFloat32, {}}};
    const ProgramInput boxes{.type = {DType::kFloat32, {count, 4}}};
    const ProgramInput scores{.type = {DType::kFloat32, {count}}};
    return CompileOne(NmsOp{.max_total = count}, {boxes, scores, threshold, threshold})
        .kernels.back();
  };
  EXPECT_FALSE(IsTooLongForGpu(nms(1 << 16)));
  EXPECT_TRUE(IsTooLongForGpu(nms((1 << 16) + 1)));
}

}  // namespace
}  // namespace tensormill
