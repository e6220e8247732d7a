#include "server/doors/grpc/pollers.h"

#include <deque>
#include <functional>
#include <future>
#include <optional>
#include <set>

#include "gtest/gtest.h"

namespace tensormill::grpc_door {
namespace {

// Each event is a function to call.
class PollersTest : public testing::Test {
 protected:
  ~PollersTest() override {
    const MutexLock lock(mutex_);
    closed_ = true;
    changed_.NotifyAll();
  }

  // Gives the thread that has begun to run `work`.
  std::future<std::thread::id> Post(const std::function<void()>& work = [] {}) {
    const auto begun = std::make_shared<std::promise<std::thread::id>>();
    const MutexLock lock(mutex_);
    events_.emplace_back([begun, work] {
      begun->set_value(std::this_thread::get_id());
      work();
    });
    changed_.NotifyOne();
    return begun->get_future();
  }

  bool Next(Pollers::Event& event) {
    const MutexLock lock(mutex_);
    while (taken_ == events_.size() && !closed_) changed_.Wait(mutex_);
    if (taken_ == events_.size()) return false;
    event = {&events_[taken_++], true};
    return true;
  }

  Mutex mutex_;
  CondVar changed_;
  std::deque<std::function<void()>> events_ TM_GUARDED_BY(mutex_);
  size_t taken_ TM_GUARDED_BY(mutex_) = 0;
  bool closed_ TM_GUARDED_BY(mutex_) = false;
  Pollers pollers_{
      [this](Pollers::Event& event) { return Next(event); },
      [](Pollers::Event event) { (*static_cast<std::function<void()>*>(event.tag))(); }, 3};
};

TEST_F(PollersTest, OneThreadTakesAllShortEvents) {
  std::set<std::thread::id> threads;
  for (int i = 0; i < 100; ++i) threads.insert(Post().get());
  EXPECT_EQ(threads.size(), 1);
}

TEST_F(PollersTest, AnotherTakesOverFromOneThatHandsOver) {
  std::promise<void> release;
  const std::thread::id busy = Post([released = release.get_future().share()] {
                                 Pollers::HandOver();
                                 released.wait();
                               }).get();
  EXPECT_NE(Post().get(), busy);
  release.set_value();
}

TEST_F(PollersTest, TicksCallInAnotherIfTheOneOnDutyIsStuck) {
  std::promise<void> release;
  const std::thread::id stuck =
      Post([released = release.get_future().share()] { released.wait(); }).get();
  std::future<std::thread::id> next = Post();
  pollers_.Tick();
  EXPECT_EQ(next.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  pollers_.Tick();
  EXPECT_NE(next.get(), stuck);
  release.set_value();
}

}  // namespace
}  // namespace tensormill::grpc_door
