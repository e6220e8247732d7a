// The overload policy, on a fake clock.
#include "server/engine/admission/admission.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/admission/stream_window.h"
#include "tests/server/blocker.h"

namespace tensormill {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

class OnFakeClock : public testing::Test {
 protected:
  Clock::time_point now() const { return Clock::time_point(seconds(1'000'000 + seconds_)); }

  std::atomic<int> seconds_ = 0;
  AdmissionOptions options_{.max_queue = 2,
                            .max_streams = 2,
                            .readers = 1,
                            .mixed_bytes = 3 * kMiB,
                            .turn = seconds(100),
                            .stall = seconds(300),
                            .read_timeout = seconds(1000),
                            .arrival_budget_bytes = 80 * kMiB,
                            .transport_quota_bytes = 160 * kMiB,
                            .max_stream_requests = 3,
                            .max_stream_bytes = 100,
                            .now = [this] { return now(); }};
};

using LaneTest = OnFakeClock;

TEST_F(LaneTest, OrdersByPriorityThenDeadlineThenArrival) {
  std::string order;
  {
    Lane lane(1, options_);
    const Blocker blocker(lane, 0);
    const auto submit = [&](char name, int priority, Deadline deadline = {}) {
      lane.Submit({priority, deadline, 0, [&order, name] { order += name; }, [] {}}, true);
    };
    submit('f', INT32_MIN);
    submit('d', 0);
    submit('e', 0);
    submit('c', 0, {now() + seconds(2000)});
    submit('b', 0, {now() + seconds(1000)});
    submit('x', 5, {now()});
    submit('a', 1);
  }
  EXPECT_EQ(order, "abcdef");
}

TEST_F(LaneTest, WorkThatWaitedLongAndCannotEndInTimeGivesWayToTheNext) {
  std::string ran;
  {
    Lane lane(1, options_);
    const Blocker blocker(lane, 1000);
    // All are looked at when the clock shows 900.
    const auto submit = [&](char name, int waited, int left, double predicted_seconds) {
      seconds_ = 900 - waited;
      lane.Submit({0,
                   {now() + seconds(waited + left)},
                   predicted_seconds,
                   [&ran, name] { ran += name; },
                   [] {}},
                  false);
      seconds_ = 900;
    };
    submit('x', 900, 100, 1000);
    submit('a', 900, 200, 1);
    submit('b', 0, 300, 1e6);
    submit('c', 900, 400, 1e6);
  }
  EXPECT_EQ(ran, "abc");
}

TEST_F(LaneTest, RunsOnTheCallerWhenItCanAndFreesTheSlotFirst) {
  Lane lane(1, options_);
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

TEST_F(LaneTest, DropsAbandonedWorkWithoutWaitingForASlot) {
  std::atomic<bool> cancelled = false;
  std::string events;
  Lane lane(1, options_);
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

class GateTest : public OnFakeClock {
 protected:
  struct Reader : ReadGate::Reader {
    void Admit() override { state = "reading"; }
    void TimeOut(const absl::Status& status) override { state = status.ToString(); }
    std::string state = "waiting";
  };

  absl::Status Enter(const std::string& connection = "") {
    return gate_.Enter(callers_.emplace_back(std::make_shared<Reader>()), connection);
  }

  std::vector<std::string> States() const {
    std::vector<std::string> states(callers_.size());
    std::ranges::transform(callers_, states.begin(), &Reader::state);
    return states;
  }

  void TickAt(int time, bool congested = false) {
    seconds_ = time;
    gate_.Tick(congested);
  }

  bool has_memory_ = true;
  ReadGate gate_{options_, [this] { return has_memory_; }};
  std::vector<std::shared_ptr<Reader>> callers_;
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
  TickAt(0);
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
  TickAt(100);
  EXPECT_THAT(States(), ElementsAre("reading", "reading"));
  gate_.Leave(*callers_[1]);
  TickAt(1000);
  EXPECT_THAT(States(),
              ElementsAre("DEADLINE_EXCEEDED: the request has not arrived within 1000 s, the limit",
                          "reading"));
}

TEST_F(GateTest, SlowsToOneATickWhileMemoryIsShort) {
  has_memory_ = false;
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Enter().ok());
  EXPECT_THAT(States(), ElementsAre("waiting", "waiting"));
  TickAt(0);
  gate_.Leave(*callers_[0]);
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
  has_memory_ = true;
  gate_.Reconsider();
  EXPECT_THAT(States(), ElementsAre("reading", "reading"));
}

TEST_F(GateTest, ACallerOfSmallMessagesPassesTheCrowdEvenWhileMemoryIsShort) {
  gate_.Observe("large", 1 << 20);
  gate_.Observe("small", 100);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Enter("large").ok());
  has_memory_ = false;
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
  TickAt(11);
  ASSERT_TRUE(Enter().ok());
  ASSERT_TRUE(Enter("small").ok());
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
}

TEST_F(GateTest, TurnsAreLongerWhileMuchIsArriving) {
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Enter().ok());
  TickAt(299, /*congested=*/true);
  EXPECT_THAT(States(), ElementsAre("reading", "waiting"));
  TickAt(300, /*congested=*/true);
  EXPECT_THAT(States(), ElementsAre("reading", "reading"));
}

struct FakeCaller : Caller, ReadGate::Reader {
  void Drain() override { state = "draining"; }
  bool CancelIfWritingSince(Clock::time_point then) override {
    if (writing_since > then) return false;
    state = "cancelled";
    return true;
  }
  std::optional<Read> PendingRead() override { return read; }
  void Shed(const absl::Status& status) override {
    state = absl::StatusCodeToString(status.code());
    read.reset();
  }
  void Admit() override { state = "reading"; }
  void TimeOut(const absl::Status& status) override { Shed(status); }

  std::string state = "open";
  std::optional<Read> read;
  Clock::time_point writing_since = Deadline::kNever;
  std::unique_ptr<Admission::Registration> registration;
};

class AdmissionTest : public OnFakeClock {
 protected:
  ~AdmissionTest() override {
    for (const auto& caller : callers_) caller->registration.reset();
  }

  absl::Status Open(bool streaming, std::optional<Caller::Read> read = {}) {
    auto caller = std::make_shared<FakeCaller>();
    caller->read = read;
    auto registration = admission_.Register(caller, streaming);
    if (!registration.ok()) return registration.status();
    caller->registration = *std::move(registration);
    callers_.push_back(caller);
    return absl::OkStatus();
  }

  std::vector<std::string> States() const {
    std::vector<std::string> states(callers_.size());
    std::ranges::transform(callers_, states.begin(), &FakeCaller::state);
    return states;
  }

  Load load_;
  Admission admission_{options_, [this] { return load_; }};
  std::vector<std::shared_ptr<FakeCaller>> callers_;
};

TEST_F(AdmissionTest, LimitsStreamsAndNotCalls) {
  for (const bool streaming : {true, false, true, false}) ASSERT_TRUE(Open(streaming).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Open(true)));
  callers_.erase(callers_.begin());
  EXPECT_TRUE(Open(true).ok());
}

TEST_F(AdmissionTest, DrainsItsCallersAndTakesNoMore) {
  ASSERT_TRUE(Open(true).ok());
  EXPECT_FALSE(admission_.Drain({}));
  EXPECT_THAT(States(), ElementsAre("draining"));
  EXPECT_TRUE(absl::IsUnavailable(Open(false)));
  callers_.clear();
  EXPECT_TRUE(admission_.Drain({}));
}

TEST_F(AdmissionTest, CancelsUnreadRepliesOnlyOnceMemoryHasRunShort) {
  for (const int since : {0, 200}) {
    ASSERT_TRUE(Open(true).ok());
    callers_.back()->writing_since = now() + seconds(since);
  }
  seconds_ = 400;
  admission_.Tick();
  EXPECT_THAT(States(), ElementsAre("open", "open"));
  ++load_.memory_refusals;
  admission_.Tick();
  EXPECT_THAT(States(), ElementsAre("cancelled", "open"));
}

TEST_F(AdmissionTest, PastTheBudgetShedsTheStalledAndThenTheLatest) {
  admission_.ObserveHeap(10 * kMiB);
  for (const int age : {20, 400, 10, 30}) {
    ASSERT_TRUE(Open(false, {{now() - seconds(age), true, false}}).ok());
  }
  ASSERT_TRUE(Open(true, {{now() - seconds(900), false, false}}).ok());
  admission_.ObserveHeap(90 * kMiB);
  EXPECT_THAT(States(), testing::Each("open"));
  admission_.ObserveHeap(91 * kMiB);
  EXPECT_THAT(States(),
              ElementsAre("open", "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", "open", "open"));
}

TEST_F(AdmissionTest, ShedsQuietStreamsOnlyNearTheQuota) {
  admission_.ObserveHeap(0);
  for (const int age : {1, 2}) ASSERT_TRUE(Open(true, {{now() - seconds(age), false, false}}).ok());
  admission_.ObserveHeap(120 * kMiB);
  EXPECT_THAT(States(), testing::Each("open"));
  admission_.ObserveHeap(121 * kMiB);
  EXPECT_THAT(States(), ElementsAre("open", "RESOURCE_EXHAUSTED"));
}

TEST_F(AdmissionTest, AHeapThatGrewWithNoLargeReadIsNotArriving) {
  admission_.ObserveHeap(0);
  for (const int time : {301, 602}) {
    seconds_ = time;
    admission_.ObserveHeap(100 * kMiB);
  }
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Open(false, {{now(), true, false}}).ok());
  admission_.ObserveHeap(150 * kMiB);
  EXPECT_THAT(States(), testing::Each("open"));
}

TEST_F(AdmissionTest, ASlowHostAdmitsNoMoreReadersUntilArrivalsStandStill) {
  admission_.ObserveHeap(0);
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(Open(false).ok());
    ASSERT_TRUE(admission_.read_gate().Enter(callers_.back(), "").ok());
  }
  const auto look_at = [this](int time, int64_t heap_bytes) {
    seconds_ = time;
    admission_.ObserveHeap(heap_bytes);
    admission_.Tick();
    return States();
  };
  EXPECT_THAT(look_at(110, 20 * kMiB), ElementsAre("reading", "open"));
  EXPECT_THAT(look_at(150, 30 * kMiB), ElementsAre("reading", "open"));
  EXPECT_THAT(look_at(260, 30 * kMiB), ElementsAre("reading", "reading"));
}

class StreamWindowTest : public OnFakeClock {
 protected:
  std::string WriteAll() {
    std::string written;
    for (; const std::optional<char> reply = window_.BeginWrite(); window_.EndWrite())
      written += *reply;
    return written;
  }

  StreamWindow<char> window_{options_};
};

TEST_F(StreamWindowTest, ReadsOnOnlyOnceTheLastRequestHasItsPlace) {
  const uint64_t first = window_.Add(1);
  EXPECT_FALSE(window_.MayRead());
  window_.Accept(first, 1);
  EXPECT_TRUE(window_.MayRead());
}

TEST_F(StreamWindowTest, CountsAReplyUntilItHasBeenWritten) {
  const uint64_t first = window_.Add(40);
  window_.Accept(first, 60);
  EXPECT_FALSE(window_.MayRead());
  window_.Complete(first, 'a', 100, false);
  EXPECT_EQ(window_.BeginWrite(), 'a');
  window_.Accept(first, 60);  // a reply can beat it
  EXPECT_FALSE(window_.MayRead() || window_.empty());
  window_.EndWrite();
  EXPECT_TRUE(window_.MayRead() && window_.empty());
}

TEST_F(StreamWindowTest, APlannedSizeReplacesAGuess) {
  const uint64_t first = window_.Add(40);
  window_.Accept(first, 60);
  EXPECT_FALSE(window_.MayRead());
  window_.Accept(first, 59);
  EXPECT_TRUE(window_.MayRead());
}

TEST_F(StreamWindowTest, KeepsOrderUnlessARequestAsksOtherwise) {
  for (int i = 0; i < 3; ++i) window_.Accept(window_.Add(1), 1);
  EXPECT_FALSE(window_.MayRead());
  window_.Complete(1, 'b', 1, false);
  window_.Complete(2, 'c', 1, true);
  EXPECT_EQ(WriteAll(), "c");
  window_.Complete(0, 'a', 1, false);
  EXPECT_EQ(WriteAll(), "ab");
}

TEST_F(StreamWindowTest, DropsRepliesButWaitsForRunningRequests) {
  for (int i = 0; i < 2; ++i) window_.Accept(window_.Add(1), 1);
  window_.Complete(1, 'b', 1, true);
  window_.DropReplies();
  EXPECT_EQ(WriteAll(), "");
  EXPECT_FALSE(window_.empty());
}

}  // namespace
}  // namespace tensormill
