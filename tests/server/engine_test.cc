// The engine's decisions, with no clock and no kernels. The end-to-end tests cover its whole.
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/admission/lane.h"
#include "server/engine/admission/read_gate.h"
#include "server/engine/placement.h"
#include "tests/server/fake_gpu.h"

namespace tensormill {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;

// Holds a lane's slot for as long as it lives.
class Blocker {
 public:
  Blocker(Lane& lane, double predicted_seconds) {
    const auto started = std::make_shared<std::promise<void>>();
    lane.Submit({.predicted_seconds = predicted_seconds,
                 .run =
                     [started, released = release_.get_future().share()] {
                       started->set_value();
                       released.wait();
                     },
                 .then = [] {}},
                false);
    started->get_future().wait();
  }
  ~Blocker() { release_.set_value(); }

 private:
  std::promise<void> release_;
};

TEST(Lane, OrdersByPriorityThenDeadlineThenArrival) {
  std::string order;
  {
    Lane lane(1);
    const Blocker blocker(lane, 0);
    const auto submit = [&](char name, int priority, Deadline patience = {}) {
      lane.Submit({priority, patience, 0, [&order, name] { order += name; }, [] {}}, true);
    };
    submit('f', INT32_MIN);
    submit('d', 0);
    submit('e', 0);
    submit('c', 0, {Clock::now() + seconds(2000)});
    submit('b', 0, {Clock::now() + seconds(1000)});
    submit('x', 5, {Clock::now()});
    submit('a', 1);
  }
  EXPECT_EQ(order, "abcdef");
}

TEST(Lane, WorkThatWaitedLongAndCannotEndInTimeGivesWayToTheNext) {
  std::string ran;
  {
    Lane lane(1);
    const Blocker blocker(lane, 1000);
    const auto submit = [&](char name, int waited, int left, double predicted_seconds) {
      lane.Submit({0,
                   {Clock::now() + seconds(left)},
                   predicted_seconds,
                   [&ran, name] { ran += name; },
                   [] {},
                   Clock::now() - seconds(waited)},
                  false);
    };
    submit('x', 900, 100, 1000);
    submit('a', 900, 200, 1);
    submit('b', 0, 300, 1e6);
    submit('c', 900, 400, 1e6);
  }
  EXPECT_EQ(ran, "abc");
}

TEST(Lane, RunsOnTheCallerWhenItCanAndFreesTheSlotFirst) {
  Lane lane(1);
  std::thread::id runner;
  std::vector<double> backlogs;
  lane.Submit({.predicted_seconds = 3,
               .run =
                   [&] {
                     runner = std::this_thread::get_id();
                     backlogs.push_back(lane.backlog_seconds());
                   },
               .then = [&] { backlogs.push_back(lane.backlog_seconds()); }},
              true);
  EXPECT_EQ(runner, std::this_thread::get_id());
  EXPECT_THAT(backlogs, ElementsAre(3, 0));
}

TEST(Lane, DropsAbandonedWorkWithoutWaitingForASlot) {
  std::atomic<bool> cancelled = false;
  std::string events;
  Lane lane(1);
  const Blocker blocker(lane, 1);
  lane.Submit(
      {0, {.cancelled = &cancelled}, 2, [&] { events += "run"; }, [&] { events += "then"; }}, true);
  lane.DropAbandoned();
  EXPECT_EQ(lane.backlog_seconds(), 3);
  cancelled = true;
  lane.DropAbandoned();
  EXPECT_EQ(events, "then");
  EXPECT_EQ(lane.backlog_seconds(), 1);
}

class GateTest : public testing::Test {
 protected:
  struct Caller : Gate::Entrant {
    void Admit() override { state = "reading"; }
    void Expel(const absl::Status& status) override { state = status.ToString(); }
    std::string state = "waiting";
  };

  absl::Status Enter(const std::string& connection = "") {
    return gate_.Enter(callers_.emplace_back(std::make_shared<Caller>()), connection);
  }

  std::vector<std::string> States() const {
    std::vector<std::string> states(callers_.size());
    std::ranges::transform(callers_, states.begin(), &Caller::state);
    return states;
  }

  bool has_room_ = true;
  Gate gate_{{.readers = 1,
              .mixed_bytes = 3 << 20,
              .max_waiting = 2,
              .turn = seconds(100),
              .read_timeout = seconds(1000),
              .has_room = [this] { return has_room_; }}};
  std::vector<std::shared_ptr<Caller>> callers_;
};

TEST_F(GateTest, AdmitsInOrderAndBoundsItsQueue) {
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Enter().ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Enter()));
  EXPECT_TRUE(gate_.Leave(*callers_[1]));
  EXPECT_FALSE(gate_.Leave(*callers_[0]));
  EXPECT_THAT(States(), ElementsAre("reading", "waiting", "reading", "waiting"));
}

TEST_F(GateTest, ASlowReaderLosesItsTurnAndThenItsCall) {
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Enter().ok());
  gate_.Tick(Clock::now());
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
  gate_.Tick(Clock::now() + seconds(100));
  EXPECT_THAT(States(), ElementsAre("reading", "reading"));
  gate_.Leave(*callers_[1]);
  gate_.Tick(Clock::now() + seconds(1000));
  EXPECT_THAT(States(),
              ElementsAre("DEADLINE_EXCEEDED: the request has not arrived within 1000 s, the limit",
                          "reading"));
}

TEST_F(GateTest, SlowsToOneATickWhileMemoryIsShort) {
  has_room_ = false;
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Enter().ok());
  EXPECT_THAT(States(), ElementsAre("waiting", "waiting"));
  gate_.Tick(Clock::now());
  gate_.Leave(*callers_[0]);
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
  has_room_ = true;
  gate_.Reconsider();
  EXPECT_THAT(States(), ElementsAre("reading", "reading"));
}

TEST_F(GateTest, ACallerOfSmallMessagesPassesTheCrowdEvenWhileMemoryIsShort) {
  gate_.Observe("large", 1 << 20);
  gate_.Observe("small", 100);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Enter("large").ok());
  has_room_ = false;
  ASSERT_TRUE(Enter("small").ok());
  EXPECT_THAT(States(), ElementsAre("reading", "waiting", "waiting", "reading"));
}

TEST_F(GateTest, AConnectionWithBothKindsIsReadAsFarAsMemoryAllows) {
  gate_.Observe("both", 1 << 20);
  gate_.Observe("both", 100);
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(Enter("both").ok());
  EXPECT_THAT(States(), ElementsAre("reading", "reading", "reading", "waiting"));
}

TEST_F(GateTest, ForgetsWhatAConnectionSentLongAgo) {
  gate_.Observe("small", 100);
  gate_.Tick(Clock::now() + seconds(11));
  ASSERT_TRUE(Enter().ok());
  ASSERT_TRUE(Enter("small").ok());
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
}

Curve Line(double fixed_seconds, double bytes_per_second) {
  Curve curve;
  for (const double bytes : {1.0, 1e12}) curve.Add(bytes, fixed_seconds + bytes / bytes_per_second);
  return curve;
}

TEST(Curve, InterpolatesAndNeverFalls) {
  Curve curve;
  curve.Add(10, 2);
  curve.Add(20, 1);
  curve.Add(40, 6);
  EXPECT_EQ(curve.Seconds(1), 2);
  EXPECT_EQ(curve.Seconds(15), 2);
  EXPECT_EQ(curve.Seconds(30), 4);
  EXPECT_EQ(curve.Seconds(80), 12);
}

// The CPU does 10 GB/s. A GPU does 1000, after 20 us and a link of 5.
class PlacementTest : public testing::Test {
 protected:
  PlacementTest() {
    devices_.push_back(std::make_unique<Device>(std::unique_ptr<Backend>(new FakeGpu("cpu"))));
    Rates cpu;
    cpu.kernels.fill(Line(0, 10e9));
    devices_[0]->SetRates(cpu);
    for (FakeGpu* gpu : gpus_)
      devices_.push_back(std::make_unique<Device>(std::unique_ptr<GpuDevice>(gpu)));
  }

  void MeasureGpus() {
    Rates gpu{.job_seconds = 20e-6};
    gpu.kernels.fill(Line(0, 1000e9));
    gpu.copy_in.fill(Line(0, 5e9));
    gpu.copy_out.fill(Line(0, 5e9));
    for (const int i : {1, 2}) devices_[i]->SetRates(gpu);
  }

  // Of a sum over `bytes`, which either must be copied or are one value repeated.
  std::string DeviceFor(int64_t bytes, bool copied, Request request = {}) {
    request.inputs = {{.type = TensorType{DType::kFloat32, {bytes / 4}}, .source = Fill{1.0}}};
    if (copied) request.inputs[0].source = std::make_shared<const Block>(*pool_.Take(bytes));
    request.steps = {{ReduceOp{}}};
    const absl::StatusOr<Choice> choice =
        Place(request, *Bind(request, {pool_, shared_memory_, residents_}), devices_);
    return choice.ok() ? choice->device->name() : choice.status().ToString();
  }

  static constexpr int64_t kLarge = 1 << 28;
  BufferPool pool_{2 * kLarge};
  SharedMemory shared_memory_{{}};
  VersionLedger ledger_{nullptr, {}};
  ResidentTable residents_{0, ledger_, false};
  std::array<FakeGpu*, 2> gpus_{new FakeGpu("fake:0"), new FakeGpu("fake:1")};
  Devices devices_;
};

TEST_F(PlacementTest, CountsCopiesAndTheFixedCost) {
  EXPECT_EQ(DeviceFor(kLarge, false), "cpu") << "before the GPUs are measured";
  MeasureGpus();
  EXPECT_EQ(DeviceFor(kLarge, false), "fake:0");
  EXPECT_EQ(DeviceFor(kLarge, true), "cpu");
  EXPECT_EQ(DeviceFor(190'000, false), "cpu");
  EXPECT_EQ(DeviceFor(210'000, false), "fake:0");
}

TEST_F(PlacementTest, CountsQueuesButNotForSmallRequests) {
  MeasureGpus();
  const Blocker on_cpu(devices_[0]->LaneFor(1), 1);
  EXPECT_EQ(DeviceFor(kLarge, true), "fake:0");
  EXPECT_EQ(DeviceFor(1000, true), "cpu");
  const Blocker on_gpu(devices_[1]->LaneFor(1), 1);
  EXPECT_EQ(DeviceFor(kLarge, true), "fake:1");
  EXPECT_EQ(DeviceFor(kLarge, true, {.placement = Placement::kGpu, .device = "fake:0"}), "fake:0");
}

TEST_F(PlacementTest, PassesOverALostGpu) {
  MeasureGpus();
  gpus_[0]->status = absl::UnavailableError("gone");
  EXPECT_EQ(DeviceFor(kLarge, false), "fake:1");
  gpus_[1]->status = gpus_[0]->status;
  EXPECT_EQ(DeviceFor(kLarge, false), "cpu");
  EXPECT_EQ(DeviceFor(4, false, {.placement = Placement::kGpu}), "UNAVAILABLE: gone");
  EXPECT_THAT(DeviceFor(4, false, {.device = "fake:2"}), HasSubstr("one of fake:0, fake:1"));
}

}  // namespace
}  // namespace tensormill
