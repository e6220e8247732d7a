// Streams, faults and the loader's messages, through a module over the test runtime.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <future>
#include <list>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

#include "kernels/gpu/constant_cache.h"
#include "kernels/gpu/loader.h"
#include "kernels/plan/program.h"
#include "tests/kernels/gpu/fault_file.h"

namespace tensormill::gpu {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr int32_t kUntouched = -7;

// A job that reverses 0, 1, 2 and so on.
struct Reversal {
  explicit Reversal(int64_t count = 1000) : input(count), output(count, kUntouched) {
    std::iota(input.begin(), input.end(), 0);
    const ProgramInput x{.type = {DType::kInt32, {count}}};
    const Step flip{.op = ReorderOp{.flip = {0}}};
    program = Compile({&x, 1}, {&flip, 1}, {}).value();
    program.buffers[0].data = input.data();
    result().data = output.data();
    job = program.MakeJob(names);
  }

  Buffer& result() { return program.buffers[program.outputs[0].buffer]; }
  bool IsDone() const { return std::equal(input.rbegin(), input.rend(), output.begin()); }
  bool Succeeds(GpuDevice& device) const {
    return device.Run(job).outcome == Outcome::kDone && IsDone();
  }

  std::vector<int32_t> input;
  std::vector<int32_t> output;
  Program program;
  const char* names[1] = {};
  Job job{};
};

class Module : public WithFaults {
 protected:
  GpuDevice& Load(const Options& options = {}) {
    loaded_ = LoadModule(TESTGPU_MODULE, options).value();
    return *loaded_.devices.front();
  }

  static std::string Refusal(const std::string& path, const Options& options = {}) {
    return LoadModule(path, options).status().ToString();
  }

  static std::future<JobReport> Start(GpuDevice& device, const Reversal& reversal) {
    return std::async(std::launch::async, [&] { return device.Run(reversal.job); });
  }

  // Ends a hang, and returns once all that was queued behind it has run.
  void LetStalledWorkLand() {
    Heal();
    LoadModule(TESTGPU_MODULE, {}).value();  // closing waits for every stream
  }

  LoadedModule loaded_;
};

TEST_F(Module, SaysWhyAFileGivesNoDevice) {
  EXPECT_THAT(Refusal("/no/such.so"), HasSubstr("NOT_FOUND: /no/such.so: no such file"));
  EXPECT_THAT(Refusal("/dev/null"), HasSubstr("cannot be loaded (is its GPU runtime installed?)"));
  EXPECT_THAT(Refusal(FOREIGN_MODULE), HasSubstr("is not a Tensormill GPU module"));
  EXPECT_THAT(Refusal(STALE_MODULE), HasSubstr("has interface version 0, expected"));
  EXPECT_THAT(Refusal(TESTGPU_MODULE, {.streams_per_device = 0}), HasSubstr("expected at least 1"));
  EXPECT_THAT(Refusal(TESTGPU_MODULE, {.hang_seconds = 0}), HasSubstr("expected more than 0"));
  setenv("TENSORMILL_TESTGPU_DEVICES", "0", 1);
  EXPECT_THAT(Refusal(TESTGPU_MODULE), HasSubstr("UNAVAILABLE: no testgpu device"));
}

TEST_F(Module, RefusesADeviceThatCannotRunItsTestKernel) {
  Inject("launch");
  EXPECT_THAT(Refusal(TESTGPU_MODULE), HasSubstr("cannot run a test kernel: too many resources"));
  Inject("hang");
  EXPECT_THAT(Refusal(TESTGPU_MODULE, {.hang_seconds = 0.5}), HasSubstr("it hung"));
  Inject("out_of_memory");
  EXPECT_THAT(Refusal(TESTGPU_MODULE), HasSubstr("cannot be set up: out of memory"));
}

TEST_F(Module, SkipsOnlyTheDeviceThatFails) {
  setenv("TENSORMILL_TESTGPU_DEVICES", "3", 1);
  Inject("sticky 1");
  Load();
  ASSERT_EQ(loaded_.devices.size(), 2);
  EXPECT_EQ(loaded_.devices[1]->name(), "testgpu:2");
  EXPECT_THAT(loaded_.skipped, testing::ElementsAre(testing::StartsWith("testgpu:1: ")));
  for (const auto& device : loaded_.devices) EXPECT_TRUE(Reversal().Succeeds(*device));
}

TEST_F(Module, SaysWhyTheRuntimeDidNotCountADevice) {
  setenv("TENSORMILL_TESTGPU_DEVICES", "10", 1);
  Load({.streams_per_device = 1});
  EXPECT_EQ(loaded_.devices.size(), 8);
  EXPECT_THAT(loaded_.skipped, testing::ElementsAre("8 is too many", "9 is too many"));
}

TEST_F(Module, StagesTransfersOfAnySizeAroundItsSlots) {
  GpuDevice& device = Load();
  constexpr int64_t kSlot = (1 << 20) / sizeof(int32_t);
  for (const int64_t count : {kSlot / 2, kSlot - 1, kSlot, kSlot + 1, 4 * kSlot, 5 * kSlot + 3}) {
    EXPECT_TRUE(Reversal(count).Succeeds(device)) << count;
  }
}

// Each way has its own limits, which depend on the width of the type.
TEST_F(Module, EveryWayOfTopKAgreesWithAStableSort) {
  GpuDevice& device = Load();
  constexpr int64_t kRows = 2;
  const std::tuple<int64_t, int64_t, const char*> ways[] = {{200, 7, "extract"},
                                                            {9001, 1000, "select"},
                                                            {9001, 4400, "sift"},
                                                            {9001, 7000, "merge"},
                                                            {140009, 130000, "sort"}};
  for (const DType type : {DType::kUInt8, DType::kInt32, DType::kFloat64}) {
    for (const auto& [length, k, way] : ways) {
      const auto element = [](int64_t i) { return i * i % 251; };
      std::vector<double> input(kRows * length);
      for (int64_t i = 0; i < kRows * length; ++i) StoreAs(type, input.data(), i, element(i));
      std::vector<int64_t> expected;
      for (int64_t row = 0; row < kRows; ++row) {
        std::vector<int64_t> order(length);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(
            order, {}, [&, first = row * length](int64_t i) { return -element(first + i); });
        expected.insert(expected.end(), order.begin(), order.begin() + k);
      }

      const ProgramInput x{.type = {type, {kRows, length}}};
      const Step top_k{.op = TopKOp{.k = k}};
      const ProgramOutput indices;
      Program program = Compile({&x, 1}, {&top_k, 1}, {&indices, 1}).value();
      std::vector<int64_t> found(kRows * k);
      program.buffers[0].data = input.data();
      program.buffers[program.outputs[0].buffer].data = found.data();
      const char* name = nullptr;
      ASSERT_EQ(device.Run(program.MakeJob(&name)).outcome, Outcome::kDone);
      EXPECT_THAT(name, testing::EndsWith(way));
      EXPECT_TRUE(found == expected) << DTypeName(type) << " by " << way;
    }
  }
}

TEST_F(Module, AllocatesNothingForAJobThatItHasSeen) {
  GpuDevice& device = Load();
  ASSERT_TRUE(Reversal().Succeeds(device));
  const GpuDevice::Usage before = device.usage();
  Inject("out_of_memory");
  EXPECT_TRUE(Reversal().Succeeds(device));
  EXPECT_GE(before.device_bytes, 8000);
  EXPECT_EQ(device.usage().device_bytes, before.device_bytes);
  EXPECT_EQ(device.usage().pinned_bytes, before.pinned_bytes);
}

TEST_F(Module, EachJobGetsItsOwnConstantsWhateverRanOrFailedBefore) {
  GpuDevice& device = Load({.streams_per_device = 1});
  const auto scaled = [&](int scale) -> float {
    const ProgramInput x{.type = {DType::kFloat32, {1}}};
    const Step step{
        .op = ReorderOp{.arithmetic = ReorderOp::Affine{.scale = {static_cast<double>(scale)}}}};
    Program program = Compile({&x, 1}, {&step, 1}, {}).value();
    float input = 3;
    float output = kUntouched;
    program.buffers[0].data = &input;
    program.buffers[program.constants_buffer].data = program.constants.data();
    program.buffers[program.outputs[0].buffer].data = &output;
    const char* name = nullptr;
    return device.Run(program.MakeJob(&name)).outcome == Outcome::kDone ? output : kUntouched;
  };
  // This takes a place for the constants, and uploads nothing.
  Inject("out_of_memory");
  EXPECT_EQ(scaled(2), kUntouched);
  Heal();
  for (int i = 0; i < 100; ++i) {
    const int scale = i % 3 == 0 ? 2 : 3 + i % (2 * ConstantCache::kSlots);
    EXPECT_EQ(scaled(scale), 3 * scale) << i;
  }
}

TEST_F(Module, JobsWaitForAStream) {
  GpuDevice& device = Load({.streams_per_device = 2});
  Inject("hang");
  const Reversal jobs[5] = {Reversal(), Reversal(), Reversal(), Reversal(), Reversal()};
  std::vector<std::future<JobReport>> reports;
  for (const Reversal& job : jobs) reports.push_back(Start(device, job));
  EXPECT_TRUE(Eventually([&] { return device.usage().streams_busy == 2; }));
  Heal();
  for (auto& report : reports) EXPECT_EQ(report.get().outcome, Outcome::kDone);
  for (const Reversal& job : jobs) EXPECT_TRUE(job.IsDone());
  EXPECT_EQ(device.usage().streams_busy, 0);
}

TEST_F(Module, AStoppedJobLeavesItsStreamClean) {
  GpuDevice& device = Load({.streams_per_device = 1});
  int stops = 0;
  for (Outcome outcome = Outcome::kStopped; outcome == Outcome::kStopped; ++stops) {
    Reversal stopped(600'000);
    int polls_left = stops;
    stopped.job.context = &polls_left;
    stopped.job.should_stop = [](void* left) { return (*static_cast<int*>(left))-- <= 0; };
    outcome = device.Run(stopped.job).outcome;
    ASSERT_EQ(outcome == Outcome::kDone, stopped.IsDone());
    const std::vector<int32_t> as_left = stopped.output;
    ASSERT_TRUE(Reversal().Succeeds(device));
    ASSERT_TRUE(stopped.output == as_left);
  }
  EXPECT_GT(stops, 6);  // before the kernel, and before each of three slots up and down
}

// A job in eight pieces, over staged or registered memory, that casts 0, 1, 2 and so on.
class InPieces : public Module, public testing::WithParamInterface<Memory> {
 protected:
  static constexpr int64_t kCount = 8000;

  GpuDevice& Load(double hang_seconds = 30) {
    setenv("TENSORMILL_GPU_PIECE_BYTES", "8000", 1);
    GpuDevice& device = Module::Load({.streams_per_device = 1, .hang_seconds = hang_seconds});
    // A lost device leaves memory registered, so this is never freed.
    static auto& kept = *new std::list<std::array<int32_t, 2 * kCount>>;
    const std::span<int32_t> memory = kept.emplace_back();
    input_ = memory.first(kCount);
    output_ = memory.last(kCount);
    std::iota(input_.begin(), input_.end(), 0);
    if (GetParam() == Memory::kRegisteredHost) {
      EXPECT_EQ(device.Register(memory.data(), memory.size_bytes(), false), absl::OkStatus());
    }
    const ProgramInput x{.type = {DType::kInt32, {kCount}}};
    const Step cast{.op = ReorderOp{.dtype = DType::kUInt32}};
    program_ = Compile({&x, 1}, {&cast, 1}, {}).value();
    program_.buffers[0].data = input_.data();
    program_.buffers[program_.outputs[0].buffer].data = output_.data();
    for (Buffer& buffer : program_.buffers) buffer.memory = GetParam();
    job_ = program_.MakeJob(&name_);
    return device;
  }

  JobReport RunAnew(GpuDevice& device) {
    std::ranges::fill(output_, kUntouched);
    return device.Run(job_);
  }

  std::span<int32_t> input_;
  std::span<int32_t> output_;
  Program program_;
  const char* name_ = nullptr;
  Job job_{};
};

TEST_P(InPieces, AStoppedJobHasNoTransferLeft) {
  GpuDevice& device = Load();
  int stops = 0;
  for (Outcome outcome = Outcome::kStopped; outcome == Outcome::kStopped; ++stops) {
    int polls_left = stops;
    job_.context = &polls_left;
    job_.should_stop = [](void* left) { return (*static_cast<int*>(left))-- <= 0; };
    outcome = RunAnew(device).outcome;
    const std::vector<int32_t> as_left(output_.begin(), output_.end());
    ASSERT_EQ(outcome == Outcome::kDone, std::ranges::equal(input_, as_left));
    ASSERT_TRUE(Reversal().Succeeds(device));
    ASSERT_TRUE(std::ranges::equal(output_, as_left));
  }
  EXPECT_EQ(stops, 8 * 3 + 1);  // before each piece's upload, kernel and download
}

TEST_P(InPieces, AStoppedJobWaitsForItsDownloads) {
  GpuDevice& device = Load(/*hang_seconds=*/1);
  Inject("hang_download");
  int polls_left = 6;  // which lets the first download be queued
  job_.context = &polls_left;
  job_.should_stop = [](void* left) { return (*static_cast<int*>(left))-- <= 0; };
  const JobReport report = RunAnew(device);
  EXPECT_EQ(report.outcome, Outcome::kDeviceLost);
  EXPECT_EQ(report.host_writes_pending, GetParam() == Memory::kRegisteredHost);
  LetStalledWorkLand();
}

TEST_P(InPieces, AJobThatCannotStartWritesNothing) {
  GpuDevice& device = Load();
  for (const auto& [fault, outcome] :
       {std::pair{"out_of_memory", Outcome::kOutOfMemory}, {"launch", Outcome::kLaunchFailed}}) {
    Inject(fault);
    EXPECT_EQ(RunAnew(device).outcome, outcome);
    EXPECT_EQ(std::ranges::count(output_, kUntouched), kCount);
  }
  Heal();
  const JobReport report = RunAnew(device);
  EXPECT_TRUE(std::ranges::equal(input_, output_));
  EXPECT_GT(std::min({report.copy_in_seconds, report.compute_seconds, report.copy_out_seconds}), 0);
}

TEST_P(InPieces, AFaultLosesTheDevice) {
  GpuDevice& device = Load();
  Inject("sticky");
  EXPECT_EQ(RunAnew(device).outcome, Outcome::kDeviceLost);
  EXPECT_THAT(device.health().ToString(), HasSubstr("illegal memory access"));
}

TEST_P(InPieces, AHangSaysWhetherAWriteMayStillLand) {
  GpuDevice& device = Load(/*hang_seconds=*/1);
  Inject("hang");
  const JobReport report = RunAnew(device);
  EXPECT_STREQ(report.message, "it hung: no answer in 1 s");
  LetStalledWorkLand();
  EXPECT_EQ(report.host_writes_pending, GetParam() == Memory::kRegisteredHost);
  EXPECT_EQ(report.host_writes_pending, std::ranges::count(output_, kUntouched) < kCount);
}

INSTANTIATE_TEST_SUITE_P(Memory, InPieces, testing::Values(Memory::kHost, Memory::kRegisteredHost));

TEST_F(Module, ALongWaitLeavesTheCoreFree) {
  GpuDevice& device = Load({.hang_seconds = 1});
  Inject("hang");
  const auto thread_seconds = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  const double before = thread_seconds();
  EXPECT_EQ(device.Run(Reversal().job).outcome, Outcome::kDeviceLost);
  EXPECT_LT(thread_seconds() - before, 0.25);
  LetStalledWorkLand();
}

TEST_F(Module, OutOfMemoryAndRefusedLaunchesLeaveTheDeviceInService) {
  GpuDevice& device = Load();
  for (const auto& [fault, outcome] :
       {std::pair{"out_of_memory", Outcome::kOutOfMemory}, {"launch", Outcome::kLaunchFailed}}) {
    Inject(fault);
    const Reversal reversal;
    const JobReport report = device.Run(reversal.job);
    EXPECT_EQ(report.outcome, outcome);
    EXPECT_STRNE(report.message, "");
    EXPECT_THAT(reversal.output, Each(kUntouched));
    Heal();
    EXPECT_EQ(device.health(), absl::OkStatus());
    EXPECT_TRUE(reversal.Succeeds(device));
  }
  EXPECT_EQ(device.Allocate(int64_t{1} << 50).status().code(),
            absl::StatusCode::kResourceExhausted);
}

TEST_F(Module, MemoryThatCannotBeRegisteredIsStaged) {
  GpuDevice& device = Load();
  Inject("register");
  Reversal reversal;
  EXPECT_THAT(device.Register(reversal.input.data(), 4000, true).ToString(),
              HasSubstr("testgpu:0 cannot register 4000 bytes"));
  EXPECT_TRUE(reversal.Succeeds(device));
}

TEST_F(Module, AFaultTakesOnlyItsDeviceOutOfServiceAndForGood) {
  setenv("TENSORMILL_TESTGPU_DEVICES", "2", 1);
  GpuDevice& device = Load();
  Inject("sticky 0");
  const Reversal reversal;
  const JobReport report = device.Run(reversal.job);
  EXPECT_EQ(report.outcome, Outcome::kDeviceLost);
  EXPECT_THAT(report.message, HasSubstr("illegal memory access"));
  Heal();
  EXPECT_EQ(device.Run(reversal.job).outcome, Outcome::kDeviceLost);
  EXPECT_THAT(reversal.output, Each(kUntouched));
  EXPECT_THAT(device.health().ToString(), HasSubstr("UNAVAILABLE: testgpu:0 has left service"));
  EXPECT_EQ(device.Allocate(4000).status().code(), absl::StatusCode::kUnavailable);
  EXPECT_TRUE(reversal.Succeeds(*loaded_.devices[1]));
}

TEST_F(Module, AJobThatEndsAcrossAResetFailsAndEveryDeviceLeavesService) {
  setenv("TENSORMILL_TESTGPU_DEVICES", "2", 1);
  for (const int64_t count : {1000, 3'000'000}) {
    GpuDevice& device = Load();
    Inject("reset 0");
    const Reversal reversal(count);
    const JobReport report = device.Run(reversal.job);
    Heal();
    EXPECT_EQ(report.outcome, Outcome::kDeviceLost);
    EXPECT_STREQ(report.message, "a reset (injected)");
    EXPECT_EQ(std::ranges::count(reversal.output, kUntouched), count);
    // This one has made no call since.
    EXPECT_THAT(loaded_.devices[1]->health().ToString(), HasSubstr("left service: a reset"));
    loaded_ = {};
  }
}

TEST_F(Module, AfterAHangEveryJobEndsAndNothingWritesToPlainMemory) {
  GpuDevice& device = Load({.streams_per_device = 2, .hang_seconds = 1});
  Inject("hang");
  const Reversal jobs[3] = {Reversal(), Reversal(1'500'000), Reversal()};
  std::vector<std::future<JobReport>> reports;
  for (const Reversal& job : jobs) reports.push_back(Start(device, job));
  for (auto& pending : reports) {
    const JobReport report = pending.get();
    EXPECT_EQ(report.outcome, Outcome::kDeviceLost);
    EXPECT_STREQ(report.message, "it hung: no answer in 1 s");
    EXPECT_FALSE(report.host_writes_pending);
  }
  loaded_ = {};  // closing must not wait for the device
  LetStalledWorkLand();
  for (const Reversal& job : jobs) {
    EXPECT_EQ(std::ranges::count(job.output, kUntouched), job.output.size());
  }
}

TEST_F(Module, AHangReportsAWriteThatMayStillReachRegisteredMemory) {
  GpuDevice& device = Load({.hang_seconds = 1});
  static auto& reversal = *new Reversal;  // a lost device leaves it registered
  std::ranges::fill(reversal.output, kUntouched);
  ASSERT_EQ(device.Register(reversal.output.data(), 4000, false), absl::OkStatus());
  reversal.result().memory = Memory::kRegisteredHost;
  Inject("hang");
  std::future<JobReport> pending = Start(device, reversal);
  EXPECT_TRUE(pending.get().host_writes_pending);
  device.Unregister(reversal.output.data());  // must not wait for the device
  LetStalledWorkLand();
  EXPECT_TRUE(reversal.IsDone());
}

}  // namespace
}  // namespace tensormill::gpu
