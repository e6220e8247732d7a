// Matmul and Softmax as producers, and what they promise about stopping and threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <vector>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/softmax.h"
#include "kernels/plan/program.h"
#include "tests/reference/cases/random.h"

namespace tensormill::cpu {
namespace {

// The one kernel of a step, over the memory of its inputs.
struct BoundKernel {
  BoundKernel(const Op& op, const std::vector<reference::Tensor>& tensors) : inputs(tensors) {
    std::vector<ProgramInput> described;
    std::vector<char*> bases;
    for (const reference::Tensor& x : inputs) {
      described.push_back({.type = x.type(), .strides = x.strides()});
      bases.push_back(reinterpret_cast<char*>(x.memory().data()));
    }
    const Program program = Compile(described, std::vector<Step>{{op}}, {}).value();
    kernel = program.kernels.at(0);
    output.resize(program.outputs[0].type.bytes());
    bases.resize(program.buffers.size(), output.data());
    args = ResolveOperands(kernel, bases.data());
  }

  template <typename KernelPlan>
  const char* RunWhole(const KernelPlan& plan, Job job = {}) {
    std::vector<double> workspace(WorkspaceBytes(plan, pool.threads()) / sizeof(double));
    job.workspace = workspace.data();
    Context context(pool, job);
    const char* name = Run(plan, args, context);
    stopped = context.stopped();
    return name;
  }

  std::vector<reference::Tensor> inputs;
  Kernel kernel{};
  std::vector<char> output;
  KernelArgs args{};
  Pool pool{1};
  bool stopped = false;
};

template <typename KernelPlan>
void ExpectBlocksOfTheWhole(BoundKernel& bound, const KernelPlan& plan, reference::Random& random) {
  bound.RunWhole(plan);
  const Job job{};
  Context context(bound.pool, job);
  const auto producer = std::make_unique<Producer<KernelPlan>>(plan, bound.args, context);
  const int64_t bytes = ElementBytes(plan.output_type);
  Block block{};
  for (int round = 0; round < 12; ++round) {
    if (round % 3 == 0) {  // The others go on in the same rows.
      block.first_row = random.Between(0, plan.Rows() - 1);
      block.rows = random.OneIn(3) ? 1 : random.Between(1, plan.Rows() - block.first_row);
    }
    block.first_column = random.Between(0, plan.RowLength() - 1);
    block.columns = random.Between(1, plan.RowLength() - block.first_column);
    const int64_t row_bytes = block.columns * bytes;
    std::vector<char> produced(block.rows * row_bytes + 1, 'x');
    producer->Produce(block, produced.data());
    ASSERT_EQ(produced.back(), 'x');
    for (int64_t i = 0; i < block.rows; ++i) {
      const int64_t first = (block.first_row + i) * plan.RowLength() + block.first_column;
      ASSERT_EQ(std::memcmp(&produced[i * row_bytes], &bound.output[first * bytes], row_bytes), 0)
          << "row " << block.first_row + i << " from column " << block.first_column;
    }
  }
}

TEST(Producers, GiveASoftmaxTheSameBitsInAnyBlock) {
  reference::Random random("softmax blocks");
  for (const Dims& shape :
       {Dims{7, 90, 2}, {3, 4, 5, 32}, {5, 3, 33}, {3, 5000}, {2, 65'537}, {600, 1}}) {
    for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kFloat64}) {
      for (const bool log : {false, true}) {
        const reference::Tensor x = random.Values(type, shape, reference::Flavor::kModerate);
        SCOPED_TRACE(ToString(x.type()));
        BoundKernel bound(SoftmaxOp{.log = log}, {random.Restride(x)});
        ASSERT_TRUE(bound.kernel.plan.softmax.AlongRows());
        ExpectBlocksOfTheWhole(bound, bound.kernel.plan.softmax, random);
      }
    }
  }
}

// The sums are of small positive whole numbers, so their order does not matter.
TEST(Producers, GiveAnyBlockOfAProduct) {
  reference::Random random("product blocks");
  for (const Dims& sizes :
       {Dims{1, 40, 300}, {20, 32, 200}, {70, 20, 90}, {90, 30, 3}, {30, 256, 700}, {9, 3, 40}}) {
    for (const DType type : {DType::kFloat32, DType::kFloat16}) {
      const auto factor = [&](DType of, int64_t lines) {
        const reference::Tensor x = random.Values(DType::kUInt8, {997}, reference::Flavor::kTies);
        std::vector<reference::Real> values(x.count());
        for (int64_t i = 0; i < x.count(); ++i) values[i] = x.Get(i) + 1;
        return random.Restride({of, {3, lines, sizes[1]}, values});
      };
      SCOPED_TRACE(ToString(sizes));
      BoundKernel bound(MatmulOp{.transpose_b = true},
                        {factor(DType::kFloat32, sizes[0]), factor(type, sizes[2])});
      ExpectBlocksOfTheWhole(bound, bound.kernel.plan.matmul, random);
    }
  }
}

TEST(Producers, StopInTheMiddleOfOneLongLine) {
  int polls = 0;
  const Job job = {.should_stop = [](void* count) { return ++*static_cast<int*>(count) > 3; },
                   .context = &polls};
  const auto line = reference::Tensor::Fill(DType::kFloat32, {int64_t{1} << 46}, 1);
  BoundKernel dot(MatmulOp{}, {line, line});
  dot.RunWhole(dot.kernel.plan.matmul, job);
  EXPECT_TRUE(dot.stopped);

  // The first pass over a line writes nothing, so the output need not be that long.
  for (const int64_t axis : {0, 1}) {
    polls = 0;
    BoundKernel softmax(SoftmaxOp{axis}, {reference::Tensor::Fill(DType::kFloat32, {2, 2}, 1)});
    softmax.kernel.plan.softmax.length = int64_t{1} << 46;
    softmax.RunWhole(softmax.kernel.plan.softmax, job);
    EXPECT_TRUE(softmax.stopped);
  }
}

TEST(Producers, KeepOneDnnFromStartingThreads) {
  const auto count_threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const reference::Tensor x(DType::kFloat32, {280, 280});
  BoundKernel bound(MatmulOp{}, {x, x});
  const auto before = count_threads();
  EXPECT_STREQ(bound.RunWhole(bound.kernel.plan.matmul), "onednn.sgemm");
  EXPECT_LE(count_threads(), before);
}

}  // namespace
}  // namespace tensormill::cpu
