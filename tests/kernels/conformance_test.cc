// Every case on the CPU back end: on each SIMD target that this CPU has, alone and with threads.
// suite.h lists the environment variables that steer it.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"
#include "kernels/plan/strided_copy.h"
#include "tests/kernels/chains.h"
#include "tests/kernels/suite.h"

namespace tensormill::conformance {
namespace {

using reference::Family;
using reference::Tensor;

class OnEachTarget : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(cpu::UseSimdTarget(cpu::SimdTargets().front()).ok()); }
};

class Cpu : public OnEachTarget, public testing::WithParamInterface<Family> {};

TEST_P(Cpu, MatchesTheReference) {
  if (const auto reason = ReasonToSkip(GetParam())) GTEST_SKIP() << *reason;
  const std::vector<std::string> targets = cpu::SimdTargets();
  ASSERT_FALSE(targets.empty());
  const std::unique_ptr<Backend> serial = cpu::MakeBackend({.threads = 1});
  // Three threads, so that shares are uneven.
  const std::unique_ptr<Backend> parallel = cpu::MakeBackend({.threads = 3});
  ASSERT_EQ(parallel->name(), "cpu");
  Runner alone(*serial);
  Runner threaded(*parallel);
  const absl::Status result = CheckFamily(GetParam(), [&](Trial& trial) {
    if (GetParam().huge) return trial.RunOnce(threaded);  // on the best target
    for (const std::string& target : targets) {
      TM_RETURN_IF_ERROR(cpu::UseSimdTarget(target));
      absl::Status status = trial.RunOnce(alone);
      status.Update(target == targets.front() ? trial.RunThoroughly(threaded)
                                              : trial.RunOnce(threaded));
      if (target == targets.front()) status.Update(trial.RunWhileInputsChange(alone));
      if (!status.ok()) return At(status, target);
    }
    return absl::OkStatus();
  });
  EXPECT_TRUE(result.ok()) << result.message();
}

INSTANTIATE_TEST_SUITE_P(Family, Cpu, testing::ValuesIn(AllFamilies()),
                         [](const auto& info) { return info.param.name; });

TEST(CpuShared, ServesManyThreadsAtOnce) {
  const std::unique_ptr<Backend> backend = cpu::MakeBackend({.threads = 3});
  const absl::Status result = CheckConcurrently(8, [&](int) { return Runner(*backend); });
  EXPECT_TRUE(result.ok()) << result.message();
}

TEST_F(OnEachTarget, FusedStepsGiveWhatTheyGiveApart) {
  const std::unique_ptr<Backend> backend = cpu::MakeBackend({.threads = 3});
  Runner runner(*backend);
  const std::vector<std::string> targets = cpu::SimdTargets();
  for (const std::string& target : targets) {
    ASSERT_TRUE(cpu::UseSimdTarget(target).ok());
    const absl::Status result =
        CheckChains(runner, target == targets.front() ? 1200 : 300, 150'000);
    EXPECT_TRUE(result.ok()) << target << ": " << result.message();
  }
}

// The one plan whose destination has gaps, which belong to someone else.
TEST_F(OnEachTarget, AStridedCopyFillsTheViewAndLeavesItsGaps) {
  const std::unique_ptr<Backend> backend = cpu::MakeBackend({.threads = 3});
  Runner runner(*backend);
  reference::Random random("strided copies");
  const std::vector<std::string> targets = cpu::SimdTargets();
  for (int round = 0; round < 600; ++round) {
    const DType type = random.Type();
    const Dims shape = random.Shape(random.Rank(), random.Budget());
    const Tensor source = random.Values(type, shape, reference::Flavor::kBits);
    if (source.count() == 0) continue;
    Tensor view = random.Restride(Tensor(type, shape));
    SCOPED_TRACE(ToString(view.type()) + " by " + ToString(view.strides()));
    ASSERT_TRUE(HasDistinctElements(shape, view.strides()));

    const TensorType span = {type, {std::ssize(view.memory()) / ElementBytes(type)}};
    const reference::Case test = {
        .inputs = {source, Tensor::FromMemory(span, view.memory().data())}};
    const Program program = {.kernels = {PlanStridedCopy(view.type(), view.strides())},
                             .outputs = {{.type = span, .buffer = 1}},
                             .buffers = {{.bytes = source.type().bytes(), .use = BufferUse::kInput},
                                         {.bytes = span.bytes(), .use = BufferUse::kInPlace}}};
    ASSERT_TRUE(cpu::UseSimdTarget(targets[round % targets.size()]).ok());
    const reference::Answer answer = runner.Run(test, program, {std::to_string(round)});
    ASSERT_TRUE(answer.ok()) << answer.status();
    view.Assign(source);
    const auto expected =
        reference::Expected::Exactly(Tensor::FromMemory(span, view.memory().data()));
    ASSERT_EQ(expected.Compare(answer->front()), absl::OkStatus());
  }
}

// The rest shows that the checks can fail, with back ends that each break one promise.
class Saboteur : public Backend {
 public:
  using Sabotage = std::function<JobReport(Backend& real, Job job)>;

  explicit Saboteur(Sabotage sabotage) : sabotage_(std::move(sabotage)) {}

  const std::string& name() const override { return real_->name(); }
  const std::string& description() const override { return real_->description(); }
  int parallelism() const override { return 1; }
  int64_t WorkspaceBytes(std::span<const Kernel> kernels) const override {
    return real_->WorkspaceBytes(kernels);
  }
  JobReport Run(const Job& job) override { return sabotage_(*real_, job); }

 private:
  std::unique_ptr<Backend> real_ = cpu::MakeBackend({});
  Sabotage sabotage_;
};

void ExpectCaught(const reference::Case& test, const Saboteur::Sabotage& sabotage,
                  const std::string& words) {
  Saboteur saboteur(sabotage);
  Runner runner(saboteur);
  absl::StatusOr<Trial> trial = Trial::For(test);
  ASSERT_TRUE(trial.ok()) << trial.status();
  absl::Status status;
  for (int layout = 0; layout < 20 && status.ok(); ++layout) status = trial->RunThoroughly(runner);
  EXPECT_NE(status.message().find(words), std::string::npos) << status;
}

// Runs the job, then lets `change` at its input and output.
Saboteur::Sabotage Afterwards(const std::function<void(uint32_t*, uint32_t*)>& change) {
  return [change](Backend& real, Job job) {
    const JobReport report = real.Run(job);
    change(static_cast<uint32_t*>(job.buffers[0].data),
           static_cast<uint32_t*>(job.buffers[job.buffer_count - 1].data));
    return report;
  };
}

reference::Case ThreeSums(reference::Real element) {
  return reference::MakeCase("sums", ReduceOp{.axes = {1}},
                             {Tensor(DType::kFloat32, {3, 100}, {element})});
}

reference::Case ScatterInPlace(reference::Real index) {
  reference::Case test =
      reference::MakeCase("scatter", ScatterOp{},
                          {Tensor(DType::kInt32, {4}), Tensor(DType::kInt32, {2, 1}, {index}),
                           Tensor(DType::kInt32, {2}, {5})});
  test.outputs = {{.replaces_input = 0}};
  return test;
}

TEST(Checks, CatchWrongResults) {
  ExpectCaught(ThreeSums(1), Afterwards([](uint32_t*, uint32_t* out) { out[2] ^= 1; }),
               "element [2] of float32[3] is 100.000008");
  ExpectCaught(ThreeSums(0.1), Afterwards([](uint32_t*, uint32_t* out) { out[1] += 200; }),
               "element [1] of float32[3]");
  uint32_t runs = 0;
  ExpectCaught(ThreeSums(0.1), Afterwards([&](uint32_t*, uint32_t* out) { out[0] ^= ++runs % 2; }),
               "differs between runs");
  ExpectCaught(
      ThreeSums(0),
      [](Backend&, Job job) {
        job.kernel_names[0] = "idle";
        return JobReport{};
      },
      "3 of 3 are wrong");
}

TEST(Checks, CatchStrayWrites) {
  ExpectCaught(ThreeSums(1), Afterwards([](uint32_t* in, uint32_t*) { in[299] = 0; }),
               "in0 was changed");
  for (const int stray : {-1, 3}) {
    const auto write = [stray](uint32_t*, uint32_t* out) {
      const auto page = [](const uint32_t* at) { return reinterpret_cast<uintptr_t>(at) / 4096; };
      if (page(out + stray) == page(out)) out[stray] = 0;  // the next page would fault
    };
    ExpectCaught(ThreeSums(1), Afterwards(write),
                 absl::StrCat("output 0: byte ", 4 * stray, " was written"));
  }
}

TEST(Checks, CatchBrokenCommitsAndIndexFaults) {
  ExpectCaught(
      ScatterInPlace(1),
      [](Backend& real, Job job) {
        job.may_commit(job.context);
        job.may_commit = nullptr;
        return real.Run(job);
      },
      "with the commit refused");
  ExpectCaught(ScatterInPlace(4), Afterwards([](uint32_t* data, uint32_t*) { data[0] = 5; }),
               "in0 was changed");
  ExpectCaught(
      ScatterInPlace(4),
      [](Backend& real, Job job) {
        JobReport report = real.Run(job);
        report.fault.position = 1;
        return report;
      },
      "indices[1, 0] is 4");
}

}  // namespace
}  // namespace tensormill::conformance
