// A network on two devices, through the real engine, with a stand-in for the worker.
#include <fcntl.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "server/engine/engine.h"
#include "server/networks/budgets.h"
#include "server/networks/repository.h"
#include "server/networks/scheduler.h"
#include "tests/server/scratch_directory.h"
#include "tests/server/stand_in_worker.h"

namespace tensormill::networks {
namespace {

using testing::HasSubstr;
using enum MemoryBudget::Need;

class NetworkTest : public testing::Test {
 protected:
  ~NetworkTest() override { engine_.WaitUntilIdle(); }

  void Load(const char* contents = "fine") {
    repository_.emplace(options_, engine_.stores());
    File file(open(directory_.Write("m.onnx", contents).c_str(), O_RDONLY | O_CLOEXEC));
    network_ = repository_->Load({.name = "m", .file = std::move(file), .max_batch = 8}).value();
  }

  void WaitFor(absl::FunctionRef<bool()> condition) {
    for (const auto start = Clock::now(); !condition(); repository_->Maintain()) {
      ASSERT_LT(SecondsSince(start), 60);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  void WaitForGpu() {
    WaitFor([this] { return network_->state().device == "vulkan"; });
  }

  // Checks the answer, and gives the device.
  absl::StatusOr<std::string> Call(int64_t x, Placement placement = Placement::kAuto) {
    std::promise<Result> promise;
    engine_.Submit(
        {.inputs = {{.type = TensorType{DType::kInt64, {1}}, .source = Fill{x}}},
         .steps = {{.op = ModelOp{.name = "m", .network = network_}}},
         .placement = placement},
        [](int64_t /*reply_bytes*/) {},
        [&](Result result) { promise.set_value(std::move(result)); });
    const Result result = promise.get_future().get();
    if (!result.status.ok()) return result.status;
    int64_t y = 0;
    std::memcpy(&y, result.outputs[0].data.data(), sizeof(y));
    EXPECT_EQ(y, -x);
    EXPECT_EQ(result.device, result.networks.at(0).device);
    return result.device;
  }

  std::string ErrorOf(int64_t x, Placement placement = Placement::kAuto) {
    return Call(x, placement).status().ToString();
  }

  ScratchDirectory directory_;
  Options options_{.worker_program = STAND_IN_WORKER,
                   .runtime = "vulkan",
                   .first_backoff_seconds = 0.01,
                   .max_backoff_seconds = 0.05};
  Engine engine_{{}, cpu::MakeBackend({.threads = 1}), {}};
  std::optional<Repository> repository_;
  std::shared_ptr<Network> network_;
};

TEST_F(NetworkTest, PlacementChoosesTheWorker) {
  Load();
  EXPECT_EQ(Call(1, Placement::kGpu).value(), "vulkan");  // which waits for the load
  EXPECT_EQ(Call(2).value(), "vulkan");
  EXPECT_EQ(Call(3, Placement::kCpu).value(), "cpu");
}

TEST_F(NetworkTest, AutoFinishesOnTheCpuWhateverTheGpuDoes) {
  options_.hang_seconds = 2;
  Load();
  for (const int64_t fault : {kDiesOnGpu, kHangsOnGpu, kFailsOnGpu}) {
    WaitForGpu();
    EXPECT_EQ(Call(fault).value(), "cpu");
  }
  WaitForGpu();
  EXPECT_THAT(ErrorOf(kDiesOnGpu, Placement::kGpu), HasSubstr("on vulkan: its worker died"));
}

TEST_F(NetworkTest, AGpuThatFailsEveryRunGetsANewWorker) {
  Load();
  // Until such a shape has worked, the shape may be at fault.
  for (int i = 0; i < 5; ++i)
    EXPECT_THAT(ErrorOf(kFailsOnGpu, Placement::kGpu), HasSubstr("vulkan: the device"));
  ASSERT_TRUE(Call(1, Placement::kGpu).ok());
  EXPECT_THAT(ErrorOf(kFailsOnGpu, Placement::kGpu), HasSubstr("the device was lost"));
  EXPECT_THAT(ErrorOf(kFailsOnGpu, Placement::kGpu), HasSubstr("the device was lost"));
  EXPECT_THAT(ErrorOf(kFailsOnGpu, Placement::kGpu), HasSubstr("its runs keep failing"));
  EXPECT_EQ(Call(1, Placement::kGpu).value(), "vulkan");
}

TEST_F(NetworkTest, AGpuThatCannotLoadLeavesTheCpuServing) {
  options_.first_backoff_seconds = options_.max_backoff_seconds = 1000;
  Load("no gpu");
  EXPECT_THAT(ErrorOf(1, Placement::kGpu), HasSubstr("could not be loaded: no adapter was found"));
  EXPECT_EQ(Call(1).value(), "cpu");
  EXPECT_THAT(network_->state().failure, HasSubstr("no adapter"));
}

TEST_F(NetworkTest, TheCpusWorkerEndsWhileItIsSpareAndComesBack) {
  options_.spare_seconds = 0;
  Load();
  WaitFor([this] {
    for (const auto& family : repository_->Collect()) {
      if (family.name != "tensormill_network_device") continue;
      for (const auto& metric : family.metric) {
        if (metric.label[0].value == "cpu") return metric.gauge.value == 0;
      }
    }
    return false;
  });
  WaitForGpu();
  EXPECT_EQ(Call(kDiesOnGpu).value(), "cpu");
}

TEST_F(NetworkTest, ACallThatKillsEveryWorkerIsTriedTwice) {
  options_.runtime = kCpu;
  Load();
  EXPECT_THAT(ErrorOf(kDies), HasSubstr("died of signal 9"));
  EXPECT_THAT(ErrorOf(kPointsOutside), HasSubstr("makes no sense"));
  EXPECT_EQ(Call(1).value(), "cpu");
}

TEST_F(NetworkTest, EveryCallerGetsItsOwnAnswerWhileTheGpuKeepsDying) {
  options_.cpu_slots = 3;
  Load();
  WaitForGpu();
  std::vector<std::jthread> callers;
  callers.reserve(6);
  for (int64_t caller = 0; caller < 6; ++caller) {
    callers.emplace_back([this, caller] {
      for (int64_t i = 1; i <= 200; ++i) {
        EXPECT_EQ(Call(i % 50 == 0 ? kDiesOnGpu : 1000 * caller + i).status(), absl::OkStatus());
      }
    });
  }
}

TEST_F(NetworkTest, ANetworkThatNothingHoldsLeavesNothingBehind) {
  Load();
  ASSERT_TRUE(Call(1, Placement::kGpu).ok());
  EXPECT_GT(engine_.stores().pool.usage().charged_bytes, 0);
  network_.reset();
  WaitFor([this] { return engine_.stores().pool.usage().charged_bytes == 0; });
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

WaitingCall CallOf(
    Dims shape, int priority = 0, Network::Done done = [](const NetworkReply&) {}) {
  WaitingCall waiting{.call = {.priority = priority}, .done = std::move(done)};
  waiting.call.inputs.push_back({{DType::kInt64, std::move(shape)}, {}});
  return waiting;
}

TEST(BatchScheduler, JoinsCallsWithLikeRowsInTheOrderOfTheirPriority) {
  const Options options;
  BatchScheduler scheduler(options, "m");
  scheduler.set_max_batch(4);
  for (const Dims& shape : {Dims{1, 3}, {1, 5}, {4, 3}, {3, 3}, {0, 3}})
    scheduler.Submit(CallOf(shape));
  scheduler.Submit(CallOf({9, 3}, 1));
  std::vector<std::string> batches;
  while (scheduler.has_calls(kFirstCpuWorker)) {
    batches.emplace_back();
    for (const WaitingCall& waiting : scheduler.Take(kFirstCpuWorker)) {
      batches.back() += ToString(waiting.call.inputs[0].type.shape);
    }
  }
  EXPECT_THAT(batches,
              testing::ElementsAre("[9, 3]", "[1, 3][3, 3]", "[1, 5]", "[4, 3]", "[0, 3]"));
}

TEST(BatchScheduler, RefusesCallsPastItsQueueAndWhileTheBackOffIsLong) {
  const Options options{.max_queue = 1,
                        .first_backoff_seconds = 1000,
                        .max_backoff_seconds = 3000,
                        .stable_seconds = 1000};
  BatchScheduler scheduler(options, "m");
  std::string refusal;
  const auto submit = [&] {
    refusal.clear();
    scheduler.Submit(
        CallOf({1}, 0, [&](const NetworkReply& reply) { refusal = reply.status.ToString(); }));
    return refusal;
  };
  const auto lose = [&] {
    scheduler.MarkUp(kFirstCpuWorker);
    scheduler.MarkLost(kFirstCpuWorker, absl::UnavailableError("died"));
    return submit();
  };
  EXPECT_EQ(lose(), "");
  EXPECT_THAT(submit(), HasSubstr("RESOURCE_EXHAUSTED"));
  const auto seconds_of = [](const std::string& text) {
    return std::stoi(text.substr(text.rfind("in ") + 3));
  };
  for (const int seconds : {1000, 2000, 3000, 3000}) EXPECT_NEAR(seconds_of(lose()), seconds, 100);
}

TEST(BatchScheduler, ACallThatIsUnlikelyToEndInTimeGivesWayToAnother) {
  const Options options;
  BatchScheduler scheduler(options, "m");
  scheduler.NoteRunTime(kFirstCpuWorker, 4000);
  absl::Status refusal;
  WaitingCall late = CallOf({1}, 0, [&](const NetworkReply& reply) { refusal = reply.status; });
  late.arrival -= std::chrono::seconds(900);
  late.call.deadline.time = Clock::now() + std::chrono::seconds(600);
  scheduler.Submit(std::move(late));
  scheduler.DropAbandoned();
  EXPECT_TRUE(refusal.ok());
  scheduler.Submit(CallOf({2}));
  EXPECT_EQ(scheduler.Take(kFirstCpuWorker).at(0).rows(), 2);
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
}

TEST(MemoryBudget, EvictsAnOptionalLoadFirstAndThenTheWorkerThatGrewMost) {
  BufferPool pool(1000);
  MemoryBudget budget(100, pool, [] { return 0; });
  MemoryBudget::Account large(budget, kAlways);
  MemoryBudget::Account grown(budget, kAlways);
  large.Update(60);
  large.MarkLoaded();
  grown.MarkLoaded();
  EXPECT_TRUE(grown.Update(39));
  EXPECT_FALSE(MemoryBudget::Account(budget, kOnceLoaded).Update(2));
  EXPECT_EQ(pool.usage().used_bytes, 99);
  EXPECT_FALSE(pool.Take(950).ok());
  EXPECT_TRUE(MemoryBudget::Account(budget, kAlways).Update(2));
  EXPECT_FALSE(grown.Update(39));
  EXPECT_TRUE(large.Update(62));
}

TEST(BatchScheduler, ServesWhileAnyWorkerOnTheCpuIsUp) {
  const Options options{.cpu_slots = 2, .first_backoff_seconds = 1000, .max_backoff_seconds = 1000};
  BatchScheduler scheduler(options, "m");
  scheduler.MarkLost(kFirstCpuWorker, absl::UnavailableError("died"));
  scheduler.MarkUp(kFirstCpuWorker + 1);
  scheduler.Submit(CallOf({1}));
  EXPECT_EQ(scheduler.Take(kFirstCpuWorker + 1).size(), 1);
  EXPECT_EQ(scheduler.state().device, "cpu");
}

TEST(MemoryBudget, EvictsAFurtherCopyBeforeAWorkerThatHasGrown) {
  BufferPool pool(1000);
  MemoryBudget budget(100, pool, [] { return 0; });
  MemoryBudget::Account first(budget, kAlways);
  MemoryBudget::Account copy(budget, kNever);
  copy.Update(20);
  first.MarkLoaded();
  copy.MarkLoaded();
  EXPECT_TRUE(first.Update(90));
  EXPECT_FALSE(copy.Update(20));
}

TEST(MemoryBudget, LeavesRequestsRoomBesideResidentTensors) {
  BufferPool pool(800);
  MemoryBudget budget(600, pool, [] { return 400; });
  MemoryBudget::Account account(budget, kAlways);
  EXPECT_TRUE(account.Update(300));
  EXPECT_FALSE(account.Update(301));
}

TEST(CpuSlots, AWorkerThatHasRestedInterruptsOneThatHasNot) {
  const auto idler = [] {
    const pid_t pid = fork();
    if (pid < 0) std::abort();  // to kill(), -1 is every process
    if (pid > 0) return pid;
    while (true) pause();
  };
  const auto state_of = [](pid_t pid) {
    siginfo_t change{};
    waitid(P_PID, pid, &change, WSTOPPED | WCONTINUED | WEXITED);
    return change.si_code;
  };
  const pid_t pids[] = {idler(), idler()};
  CpuSlots slots(1);
  CpuSlots::Share slow{slots, 1000};
  CpuSlots::Share quick{slots};
  {
    const CpuSlots::Turn long_run(slow, pids[0]);
    {
      const CpuSlots::Turn short_run(quick, pids[1]);
      EXPECT_EQ(state_of(pids[0]), CLD_STOPPED);
      EXPECT_GT(quick.seconds, 999);  // so that it cannot keep the slot for long
    }
    EXPECT_EQ(state_of(pids[0]), CLD_CONTINUED);
  }
  for (const pid_t pid : pids) {
    kill(pid, SIGKILL);
    EXPECT_EQ(state_of(pid), CLD_KILLED);
  }
}

}  // namespace
}  // namespace tensormill::networks
