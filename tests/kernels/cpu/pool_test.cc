#include "kernels/cpu/pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <latch>
#include <thread>
#include <vector>

namespace tensormill::cpu {
namespace {

void ExpectEachIndexOnce(Pool& pool, int64_t count) {
  std::vector<int> runs(count);
  pool.Run(count, [&](int64_t index) { return ++runs[index] > 0; });
  EXPECT_EQ(std::ranges::count(runs, 1), count);
}

// Returns only if `count` threads are in its tasks at the same moment.
void Meet(Pool& pool, int count) {
  std::latch all(count);
  pool.Run(count, [&](int64_t) {
    all.arrive_and_wait();
    return true;
  });
}

TEST(Pool, RunsEachIndexOnce) {
  for (const int threads : {1, 2, 5, 19}) {
    Pool pool(threads);
    EXPECT_EQ(pool.threads(), threads);
    for (const int64_t count : {0, 1, 2, 3, 17, 1000}) ExpectEachIndexOnce(pool, count);
  }
}

TEST(Pool, ServesManyCallersAtOnce) {
  Pool pool(3);
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 300; ++round) ExpectEachIndexOnce(pool, round % 40);
    });
  }
}

TEST(Pool, KeepsASingleTaskOnTheCallersThread) {
  Pool pool(4);
  std::thread::id runner;
  pool.Run(1, [&](int64_t) {
    runner = std::this_thread::get_id();
    return true;
  });
  EXPECT_EQ(runner, std::this_thread::get_id());
}

TEST(Pool, KeepsEachThreadToItsOwnRegion) {
  Pool pool(2);
  std::barrier in_step(2);
  std::vector<std::thread::id> runners(10);
  pool.Run(10, [&](int64_t index) {
    runners[index] = std::this_thread::get_id();
    in_step.arrive_and_wait();
    return true;
  });
  for (int i = 0; i < 10; ++i) EXPECT_EQ(runners[i] == std::this_thread::get_id(), i < 5) << i;
}

TEST(Pool, DropsTheTasksAfterOneThatSaysStop) {
  Pool pool(3);
  std::atomic<int64_t> runs = 0;
  pool.Run(int64_t{1} << 50, [&](int64_t) { return ++runs < 100; });
  EXPECT_GE(runs, 100);
  EXPECT_LT(runs, 100 + pool.threads());
}

// A pool that gets any of the next three wrong hangs.

TEST(Pool, WakesAsManySleepersAsItHasTasksFor) {
  Pool pool(5);
  for (const int count : {5, 2, 3, 5}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    Meet(pool, count);
  }
  ExpectEachIndexOnce(pool, 10);
}

TEST(Pool, FinishesASmallJobWhileEveryWorkerIsStuck) {
  Pool pool(3);
  std::latch stuck(3);
  std::latch released(1);
  const std::jthread big([&] {
    pool.Run(3, [&](int64_t) {
      stuck.count_down();
      released.wait();
      return true;
    });
  });
  stuck.wait();
  ExpectEachIndexOnce(pool, 50);
  released.count_down();
}

TEST(Pool, MovesWorkersOverToANewJob) {
  Pool pool(3);
  std::latch all_busy(3);
  std::atomic<int64_t> begun = 0;
  std::atomic<bool> done = false;
  const std::jthread endless([&] {
    pool.Run(INT64_MAX / 2, [&](int64_t) {
      if (begun++ < 3) all_busy.arrive_and_wait();
      std::this_thread::yield();
      return !done;
    });
  });
  all_busy.wait();
  Meet(pool, 2);
  EXPECT_FALSE(done.exchange(true));
}

}  // namespace
}  // namespace tensormill::cpu
