#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/gpu_guard/crash_record.h"
#include "server/gpu_guard/watch.h"
#include "tests/server/scratch_directory.h"

namespace tensormill::gpu_guard {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using Words = std::vector<std::string>;

constexpr int64_t kNow = 1'800'000'000;

std::map<std::string, Verdict> JudgeAll(const std::vector<Words>& all) {
  std::vector<Crash> crashes;
  crashes.reserve(all.size());
  for (const Words& suspects : all) crashes.push_back({kNow + std::ssize(crashes), suspects});
  return Judge(crashes, 3);
}

TEST(JudgeTest, SetsADeviceAsideAtTheLimitUntilTooFewCrashesAreRemembered) {
  EXPECT_THAT(JudgeAll({{"a"}, {"b"}, {"a"}, {"b"}}), IsEmpty());
  const auto verdicts = JudgeAll({{"a"}, {"a"}, {"b"}, {"a"}, {"a"}});
  ASSERT_THAT(verdicts, ElementsAre(Key("a")));
  EXPECT_EQ(verdicts.at("a").crashes, 4);
  EXPECT_EQ(verdicts.at("a").until_unix_seconds, kNow + 1 + kMemorySeconds);
}

TEST(JudgeTest, BlamesOneOfTwoBusyDevicesAndCorrectsItself) {
  std::vector<Words> crashes = {{"b", "a"}, {"a", "b"}, {"b", "a"}};
  EXPECT_THAT(JudgeAll(crashes), ElementsAre(Key("b")));
  crashes.push_back({"a"});
  EXPECT_THAT(JudgeAll(crashes), ElementsAre(Key("a")));
}

TEST(JudgeTest, EndsTheLoopWhenBothAreGuilty) {
  std::vector<Words> crashes;
  for (auto verdicts = JudgeAll(crashes); verdicts.size() < 2; verdicts = JudgeAll(crashes)) {
    ASSERT_LT(crashes.size(), 9);
    Words& in_use = crashes.emplace_back();
    for (const char* device : {"a", "b"}) {
      if (!verdicts.contains(device)) in_use.push_back(device);
    }
  }
}

TEST(JudgeTest, SetsAModuleAsideAtOnceUnlessADeviceExplainsItsCrash) {
  const std::string module = ModuleSuspect("cuda");
  EXPECT_THAT(JudgeAll({{module, "a"}}), ElementsAre(Key(module)));
  EXPECT_THAT(JudgeAll({{module, "a"}, {"a"}, {"a"}}), ElementsAre(Key("a")));
}

class CrashFileTest : public testing::Test {
 protected:
  static bool Append(const std::filesystem::path& file, int64_t unix_seconds) {
    return CrashWriter(file).Append(unix_seconds, std::vector<std::string_view>{"a", "b"});
  }

  ScratchDirectory directory_;
  const std::filesystem::path file_ = directory_.path() / "not/yet/crashes";
};

TEST_F(CrashFileTest, ForgetsWhatIsADayFromNowAndThenGoes) {
  for (const int64_t time : {kNow - kMemorySeconds, kNow - 5, kNow + kMemorySeconds}) {
    ASSERT_TRUE(Append(file_, time));
  }
  const std::vector<Crash> crashes = ReadCrashes(file_, kNow);
  ASSERT_EQ(crashes.size(), 1);
  EXPECT_EQ(crashes[0].unix_seconds, kNow - 5);
  EXPECT_THAT(crashes[0].suspects, ElementsAre("a", "b"));
  EXPECT_THAT(ReadCrashes(file_, kNow + 2 * kMemorySeconds), IsEmpty());
  EXPECT_FALSE(std::filesystem::exists(file_));
}

TEST_F(CrashFileTest, PassesOverDamage) {
  const auto file = directory_.Write("crashes", "\xff x\n\n1800000000\n1800000000 a a a\n18");
  const std::vector<Crash> crashes = ReadCrashes(file, kNow);
  ASSERT_EQ(crashes.size(), 1);
  EXPECT_THAT(crashes[0].suspects, ElementsAre("a"));
}

TEST_F(CrashFileTest, FollowsNoLink) {
  const auto other = directory_.Write("other", "1800000000 a\n");
  std::filesystem::create_symlink(other, directory_.path() / "soft");
  std::filesystem::create_hard_link(other, directory_.path() / "hard");
  for (const char* name : {"soft", "hard"}) {
    EXPECT_FALSE(Append(directory_.path() / name, kNow));
    EXPECT_THAT(ReadCrashes(directory_.path() / name, kNow), IsEmpty());
  }
  EXPECT_EQ(std::filesystem::file_size(other), 13);
}

class WatchDeathTest : public CrashFileTest {
 protected:
  // The suspects that are noted if `crash` comes during a call to "busy", just after one to "done".
  Words Noted(void (*crash)(), bool in_the_call) {
    const auto run = [&] {
      NoteCrashesIn({file_});
      AddDeviceSuspect("unused", "gpu:0");
      Suspect& busy = AddDeviceSuspect("busy", "gpu:1");
      std::optional<AtWork> at_work(AddModuleSuspect("loaded", "gpu"));
      at_work.emplace(AddDeviceSuspect("done", "gpu:2"));
      at_work.emplace(busy);
      in_the_call ? crash() : std::thread(crash).join();
    };
    EXPECT_DEATH(run(), "");
    const std::vector<Crash> crashes = ReadCrashes(file_, time(nullptr));
    std::filesystem::remove(file_);
    return crashes.empty() ? Words() : crashes[0].suspects;
  }

  static void Fault() {
    *static_cast<volatile char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) =
        1;
  }
};

TEST_F(WatchDeathTest, BlamesTheCalledDeviceAlone) {
  EXPECT_THAT(Noted(std::abort, true), ElementsAre("busy"));
  EXPECT_THAT(Noted(Fault, true), ElementsAre("busy"));
}

TEST_F(WatchDeathTest, BlamesAllAtWorkForAnotherThreadsAbortButNotForItsFault) {
  EXPECT_THAT(Noted(std::abort, false), ElementsAre("busy", "done"));
  EXPECT_THAT(Noted(Fault, false), IsEmpty());
}

}  // namespace
}  // namespace tensormill::gpu_guard
