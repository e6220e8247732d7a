// The whole engine under many callers at once, on the CPU and the test runtime. It is written for
// TSan, which cannot run the server itself.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <future>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/gpu/loader.h"
#include "server/engine/engine.h"
#include "spdlog/spdlog.h"
#include "tests/kernels/gpu/fault_file.h"
#include "tests/server/scratch_directory.h"

namespace tensormill {
namespace {

constexpr int kCallers = 4;
constexpr int kRounds = 40;
constexpr int64_t kSharedCount = 1 << 16;

TensorType Int64s(Dims shape) { return {DType::kInt64, std::move(shape)}; }

int64_t FirstNumber(const Result& result) {
  return *reinterpret_cast<const int64_t*>(result.outputs.at(0).data.data());
}

class BusyEngine : public gpu::WithFaults {
 protected:
  // Makes the logger before any thread needs it. TSan cannot see the guard in spdlog's library.
  static void SetUpTestSuite() { spdlog::set_level(spdlog::level::err); }

  BusyEngine() {
    std::vector<int64_t> numbers(kSharedCount);
    std::iota(numbers.begin(), numbers.end(), 1);
    directory_.Write("tensormill-numbers", {reinterpret_cast<const char*>(numbers.data()),
                                            numbers.size() * sizeof(int64_t)});
  }

  std::future<Result> Submit(Request request) {
    std::promise<Result> promise;
    std::future<Result> future = promise.get_future();
    engine_.Submit(
        std::move(request), [](int64_t /*reply_bytes*/) {},
        [promise = std::move(promise)](Result result) mutable {
          promise.set_value(std::move(result));
        });
    return future;
  }

  // Of 1 to `count`, from shared memory.
  static Request Sum(int64_t count, Placement placement) {
    return {.inputs = {{.type = Int64s({count}), .source = SharedView{"tensormill-numbers"}}},
            .steps = {{.op = ReduceOp{}}},
            .placement = placement,
            .peer = {User{geteuid()}}};
  }

  static Input Counter() {
    return {.name = "old", .type = Int64s({1}), .source = ResidentSource{"counter", int64_t{0}}};
  }

  static Request Increment(Placement placement) {
    return {.inputs = {Counter(), {.name = "one", .type = Int64s({1}), .source = Fill{int64_t{1}}}},
            .steps = {{.op = MapOp{}, .inputs = {"old", "one"}, .outputs = {"new"}}},
            .outputs = {{.name = "new", .destination = ResidentDestination{"counter"}}},
            .placement = placement};
  }

  // Runs the rounds of every caller, while the engine is maintained far more often than usual.
  void Crowd(absl::FunctionRef<void(int64_t count, Placement placement)> round) {
    const std::jthread maintenance([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        engine_.Maintain();
      }
    });
    std::array<std::jthread, kCallers> callers;
    for (int seed = 0; seed < kCallers; ++seed) {
      callers[seed] = std::jthread([round, seed] {
        std::mt19937 random(seed);
        for (int i = 0; i < kRounds; ++i) {
          round(kSharedCount >> (random() % 16), static_cast<Placement>(i % 3));
        }
      });
    }
  }

  const ScratchDirectory directory_;
  Engine engine_{{.borrowed_threads = 2, .shared_memory = {.directory = directory_.path()}},
                 cpu::MakeBackend({.threads = 2}),
                 gpu::LoadModule(TESTGPU_MODULE, {}).value().devices};
};

TEST_F(BusyEngine, LosesNoUpdateOfAResidentTensor) {
  Crowd([this](int64_t count, Placement placement) {
    std::future<Result> increment = Submit(Increment(placement));
    const Result sum = Submit(Sum(count, placement)).get();
    EXPECT_EQ(increment.get().status, absl::OkStatus());
    ASSERT_EQ(sum.status, absl::OkStatus());
    EXPECT_EQ(FirstNumber(sum), count * (count + 1) / 2);
    EXPECT_TRUE(placement == Placement::kAuto || sum.on_gpu == (placement == Placement::kGpu));
  });
  EXPECT_EQ(FirstNumber(Submit({.inputs = {Counter()}}).get()), kCallers * kRounds);
  EXPECT_EQ(engine_.DeleteResident("counter", kCallers * kRounds, absl::OkStatus),
            absl::OkStatus());
}

TEST_F(BusyEngine, ACancelledRequestIsRightOrSaysSo) {
  std::atomic<int> dropped = 0;
  Crowd([&](int64_t count, Placement placement) {
    std::atomic<bool> cancelled = false;
    Request request = Sum(count, placement);
    request.deadline.cancelled = &cancelled;
    std::jthread canceller([&] { cancelled = true; });
    if (count == 2) canceller.join();  // so that some are surely in time
    const Result sum = Submit(std::move(request)).get();
    if (sum.status.ok()) {
      EXPECT_EQ(FirstNumber(sum), count * (count + 1) / 2);
    } else {
      EXPECT_EQ(sum.status.code(), absl::StatusCode::kCancelled) << sum.status;
      ++dropped;
    }
  });
  EXPECT_GT(dropped, 0);
}

TEST_F(BusyEngine, OnlyRequestsThatInsistOnTheGpuFailWhenItIsLost) {
  std::atomic<int> rounds = 0;
  Crowd([&](int64_t count, Placement placement) {
    if (++rounds == kCallers * kRounds / 2) Inject("sticky");
    const Result sum = Submit(Sum(count, placement)).get();
    if (placement == Placement::kGpu && absl::IsUnavailable(sum.status)) return;
    ASSERT_EQ(sum.status, absl::OkStatus());
    EXPECT_EQ(FirstNumber(sum), count * (count + 1) / 2);
  });
  EXPECT_EQ(Submit(Sum(1, Placement::kGpu)).get().status.code(), absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace tensormill
