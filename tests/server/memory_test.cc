#include <algorithm>
#include <chrono>
#include <deque>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "server/host.h"
#include "server/memory/buffer_pool.h"
#include "server/memory/name_locks.h"
#include "server/memory/residents.h"
#include "tests/server/scratch_directory.h"

namespace tensormill {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(BufferPool, ReusesABlockForASimilarSize) {
  BufferPool pool(8 * kMiB);
  const std::byte* first = pool.Take(kMiB + 1)->data();
  const Block other_size = *pool.Take(2 * kMiB);
  EXPECT_EQ(pool.Take(kMiB + 5000)->data(), first);
}

TEST(BufferPool, StaysUnderItsLimitWhateverIsAsked) {
  BufferPool pool(4 * kMiB);
  std::mt19937 random(1);
  std::deque<Block> held;
  int refusals = 0;
  for (int i = 0; i < 2000; ++i) {
    const int64_t bytes = random() % (int64_t{1} << random() % 22);
    absl::StatusOr<Block> block = pool.Take(bytes);
    if (block.ok()) {
      ASSERT_EQ(block->bytes(), bytes);
      ASSERT_EQ(reinterpret_cast<uintptr_t>(block->data()) % 64, 0U);
      std::fill_n(block->data(), bytes, std::byte{1});
      held.push_back(*std::move(block));
    } else {
      ASSERT_TRUE(absl::IsResourceExhausted(block.status()));
      // Idle blocks are never the reason.
      ASSERT_GT(pool.usage().used_bytes + bytes + bytes / 8 + 64, 4 * kMiB / 64 * 63);
      held.erase(held.begin(), held.begin() + std::ssize(held) / 2);
      ++refusals;
    }
    ASSERT_LE(pool.usage().used_bytes + pool.usage().idle_bytes, 4 * kMiB);
  }
  EXPECT_GT(refusals, 10);
  held.clear();
  EXPECT_EQ(pool.usage().used_bytes, 0);
}

TEST(BufferPool, LargeBlocksLeaveRoomForSmallOnes) {
  BufferPool pool(8 * kMiB);
  std::vector<absl::StatusOr<Block>> held;
  while (held.emplace_back(pool.Take(kMiB / 8)).ok()) {
  }
  EXPECT_TRUE(pool.Take(1000).ok());
}

TEST(BufferPool, TrimsOnlyWhatStayedIdle) {
  BufferPool pool(8 * kMiB);
  ASSERT_TRUE(pool.Take(kMiB).ok());
  ASSERT_TRUE(pool.Take(2 * kMiB).ok());
  pool.Trim();
  ASSERT_TRUE(pool.Take(kMiB).ok());
  pool.Trim();
  EXPECT_EQ(pool.usage().idle_bytes, kMiB);
  pool.Trim();
  EXPECT_EQ(pool.usage().idle_bytes, 0);
}

// A claim holds its names exactly when no earlier one that is still there conflicts with it.
TEST(NameLocks, GrantsInOrderAndAsEarlyAsPossible) {
  struct User {
    unsigned reads;
    unsigned writes;
    NameLocks::Claim claim;
    bool woken = false;
    bool gave_up = false;
  };
  NameLocks locks(100);
  std::list<User> users;
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    if (users.size() < random() % 12) {
      User& user = users.emplace_back();
      user.reads = random() % 16;
      user.writes = random() & random() % 16;
      for (unsigned name = 0; name < 4; ++name) {
        if ((user.writes >> name & 1) != 0) user.claim.Add(std::to_string(name), true);
        if ((user.reads >> name & 1) != 0) user.claim.Add(std::to_string(name), false);
      }
      const NameLocks::Waiting waiting{[&user] { user.woken = true; },
                                       [&user] { return user.gave_up; }};
      user.woken = locks.Acquire(user.claim, waiting) == NameLocks::State::kHeld;
    } else if (!users.empty()) {
      auto user = std::next(users.begin(), static_cast<int>(random() % users.size()));
      user->gave_up = true;
      locks.WakeAbandoned();
      ASSERT_TRUE(user->woken);
      locks.Release(user->claim);
      users.erase(user);
    }
    unsigned read = 0;
    unsigned written = 0;
    for (const User& user : users) {
      const bool blocked = ((user.reads & written) | (user.writes & (read | written))) != 0;
      ASSERT_EQ(user.woken, !blocked) << "round " << round;
      read |= user.reads;
      written |= user.writes;
    }
  }
}

TEST(NameLocks, RefusesOnlyWhatWouldWaitPastTheBound) {
  NameLocks locks(1);
  std::deque<NameLocks::Claim> claims;
  const auto acquire = [&](const char* name) {
    claims.emplace_back().Add(name, true);
    return locks.Acquire(claims.back(), {});
  };
  EXPECT_EQ(acquire("a"), NameLocks::State::kHeld);
  EXPECT_EQ(acquire("a"), NameLocks::State::kWaiting);
  EXPECT_EQ(acquire("a"), NameLocks::State::kRefused);
  EXPECT_EQ(acquire("b"), NameLocks::State::kHeld);
}

class ResidentTableTest : public testing::Test {
 protected:
  static ResidentTable::Time At(int seconds) {
    return ResidentTable::Time(std::chrono::seconds(seconds));
  }

  void Put(const std::string& name, int64_t bytes, double ttl_seconds = 0) {
    Resident resident{{name, {DType::kUInt8, {bytes}}, 0, "cpu", ttl_seconds},
                      std::make_shared<ResidentMemory>(*pool_.Take(bytes))};
    store_.Put({&resident, 1}, At(0));
  }

  BufferPool pool_{kMiB};
  VersionLedger ledger_{nullptr, {}};
  ResidentTable store_{100, ledger_, false};
};

TEST_F(ResidentTableTest, ReservationsShareTheQuota) {
  Put("a", 40);
  auto growth = store_.Reserve("a", 70, At(0));
  ASSERT_TRUE(growth.ok());
  EXPECT_TRUE(store_.Reserve("b", 30, At(0)).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(store_.Reserve("b", 31, At(0)).status()));
  growth->reset();
  EXPECT_TRUE(store_.Reserve("b", 60, At(0)).ok());
}

TEST_F(ResidentTableTest, TimeToLiveCountsFromTheLastUse) {
  Put("a", 100, 10);
  EXPECT_TRUE(store_.Find("a", At(9)));
  EXPECT_EQ(store_.List("", At(18)).size(), 1U);
  EXPECT_TRUE(store_.List("", At(19)).empty());
  EXPECT_TRUE(store_.Reserve("b", 100, At(19)).ok());
  EXPECT_EQ(pool_.usage().used_bytes, 0);
}

TEST_F(ResidentTableTest, ATensorInUseDoesNotExpire) {
  Put("a", 1, 10);
  std::optional<Resident> used = store_.Find("a", At(0));
  store_.Expire(At(100));
  EXPECT_EQ(store_.count(), 1U);
  used.reset();
  store_.Expire(At(100));
  EXPECT_EQ(store_.count(), 0U);
}

TEST(Cgroups, Version2TakesTheTightestAncestor) {
  const ScratchDirectory root;
  root.Write("proc/self/cgroup", "0::/pod/server\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "536870912\n");
  root.Write("sys/fs/cgroup/pod/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pod/server/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/server/cpu.max", "250000 100000\n");
  EXPECT_EQ(ReadCgroupLimits(root.path()).memory_bytes, 512 * kMiB);
  EXPECT_EQ(ReadCgroupLimits(root.path()).cores, 2.5);
}

TEST(Cgroups, Version1InAContainerThatSeesItsHostsPath) {
  const ScratchDirectory root;
  root.Write("proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(ReadCgroupLimits(root.path()).memory_bytes, kMiB);
  EXPECT_FALSE(ReadCgroupLimits(root.path()).cores);
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(ReadCgroupLimits(root.path()).cores, 0.5);
}

}  // namespace
}  // namespace tensormill
