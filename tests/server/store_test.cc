// Snapshots, the version ledger and the saver. The end-to-end tests kill the real server.
#include <algorithm>
#include <array>
#include <filesystem>
#include <future>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "server/memory/store/saver.h"
#include "spdlog/spdlog.h"
#include "tests/server/scratch_directory.h"

namespace tensormill {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

std::shared_ptr<ResidentMemory> Filled(BufferPool& pool, int64_t bytes, int value) {
  auto memory = *ResidentMemory::Allocate(bytes, nullptr, pool);
  std::fill_n(memory->data(), bytes, static_cast<std::byte>(value));
  return memory;
}

TEST(Snapshot, CopiesOnlyWhatIsUnreadAndOnlyForAnUpdate) {
  BufferPool pool(8 * kMebibyte);
  const auto memory = Filled(pool, 3 * kMebibyte, 1);
  std::vector<std::byte> chunk(kMebibyte);
  memory->BeginSnapshot(3 * kMebibyte);
  ASSERT_TRUE(memory->ReadSnapshot(chunk).ok());
  EXPECT_EQ(pool.usage().used_bytes, 3 * kMebibyte);
  memory->data()[3 * kMebibyte - 1] = std::byte{9};
  for (int update = 0; update < 2; ++update) {
    ASSERT_TRUE(memory->PreserveSnapshot(pool, absl::OkStatus).ok());
    std::fill_n(memory->data(), 3 * kMebibyte, std::byte{2});
    EXPECT_EQ(pool.usage().used_bytes, 5 * kMebibyte);
    ASSERT_TRUE(memory->ReadSnapshot(chunk).ok());
    EXPECT_EQ(std::ranges::count(chunk, std::byte{1}), kMebibyte - update);
  }
  memory->EndSnapshot();
  EXPECT_EQ(pool.usage().used_bytes, 3 * kMebibyte);
}

TEST(Snapshot, WithNoRoomForACopyAnUpdateWaitsOrGivesUp) {
  BufferPool pool(4 * kMebibyte);
  const auto memory = Filled(pool, 3 * kMebibyte, 1);
  memory->BeginSnapshot(3 * kMebibyte);
  EXPECT_TRUE(
      absl::IsCancelled(memory->PreserveSnapshot(pool, [] { return absl::CancelledError(); })));
  std::jthread saver;
  const auto end_the_save = [&] {
    if (!saver.joinable()) saver = std::jthread([&] { memory->EndSnapshot(); });
    return absl::OkStatus();
  };
  EXPECT_TRUE(memory->PreserveSnapshot(pool, end_the_save).ok());
  EXPECT_FALSE(memory->in_snapshot());
}

// The parts of one run of a server. Dropping it without Stop is a crash.
class Lifetime {
 public:
  explicit Lifetime(const std::filesystem::path& path, double save_seconds = 1000,
                    int64_t max_names = 1000)
      : directory_(path),
        ledger_(&directory_, {max_names}),
        saver(directory_, ledger_, table, save_seconds) {
    spdlog::set_level(spdlog::level::err);
    EXPECT_EQ(saver.Start(pool, {}), absl::OkStatus());
  }

  Resident Make(const std::string& name, int64_t bytes, int value) {
    return {{name, {DType::kUInt8, {bytes}}, 0, "cpu"}, Filled(pool, bytes, value)};
  }

  uint64_t Put(const std::string& name, int64_t bytes = 1, int value = 0) {
    Resident resident = Make(name, bytes, value);
    table.Put({&resident, 1}, Now());
    return resident.info.version;
  }

  void Flush() {
    std::promise<absl::Status> saved;
    saver.Flush([&](const absl::Status& status) { saved.set_value(status); });
    EXPECT_EQ(saved.get_future().get(), absl::OkStatus());
  }

  std::map<std::string, std::string> Contents() {
    std::map<std::string, std::string> contents;
    for (const ResidentInfo& info : table.List("", Now())) {
      const auto* data =
          reinterpret_cast<const char*>(table.Find(info.name, Now())->memory->data());
      contents[info.name] = std::string(data, info.type.bytes());
    }
    return contents;
  }

  static ResidentTable::Time Now() { return std::chrono::steady_clock::now(); }

 private:
  StateDirectory directory_;
  VersionLedger ledger_;

 public:
  BufferPool pool{64 * kMebibyte};
  ResidentTable table{32 * kMebibyte, ledger_, true};
  Saver saver;
};

TEST(Store, AnyHistoryComesBackAsItWasSavedAndRepeatsNoVersion) {
  const ScratchDirectory directory;
  std::mt19937 random(3);
  std::map<std::string, std::string> saved;
  std::map<std::string, uint64_t> highest;
  for (int run = 0; run < 25; ++run) {
    Lifetime server(directory.path(), 1000, /*max_names=*/4);
    ASSERT_TRUE(server.Contents() == saved) << "run " << run;
    for (int step = 0; step < 12; ++step) {
      const std::string name(1, static_cast<char>('a' + random() % 6));
      if (const unsigned action = random() % 8; action == 0) {
        server.Flush();
        saved = server.Contents();
      } else if (action < 3) {
        server.table.Erase({&name, 1}, Lifetime::Now());
      } else {
        const int64_t bytes = std::array<int64_t, 4>{0, 5, kMebibyte, kMebibyte + 1}[random() % 4];
        const uint64_t version = server.Put(name, bytes, static_cast<int>(random() % 2));
        ASSERT_GT(version, std::exchange(highest[name], version)) << name << " in run " << run;
      }
    }
    if (random() % 2 == 0) continue;
    saved = server.Contents();
    server.saver.Stop();
    // As if the machine had lost power.
    if (random() % 4 == 0) directory.Write("versions.boot", "another-boot 0");
  }
}

TEST(Store, AfterAPowerCutEvenANameWhoseRecordWasLostGoesOnHigher) {
  const ScratchDirectory directory;
  const ScratchDirectory earlier;
  {
    Lifetime server(directory.path());
    server.Put("old");
    server.saver.Stop();
  }
  std::filesystem::copy(directory.path(), earlier.path());
  EXPECT_EQ(Lifetime(directory.path()).Put("new"), 1U);
  earlier.Write("versions.boot", "another-boot 0");
  EXPECT_GT(Lifetime(earlier.path()).Put("new"), 1U << 31);
}

TEST(Store, NoSaveShowsHalfOfARequest) {
  constexpr int64_t kBytes = 2 * kMebibyte + 7;
  const ScratchDirectory directory;
  for (int run = 0; run < 6; ++run) {
    Lifetime server(directory.path(), 0.01);
    const std::map<std::string, std::string> found = server.Contents();
    ASSERT_TRUE(run == 0 || found.at("large") == std::string(kBytes, found.at("small")[0]));
    std::array<Resident, 2> both = {server.Make("large", kBytes, 0), server.Make("small", 1, 0)};
    server.table.Put(both, Lifetime::Now());
    const std::jthread requests([&](const std::stop_token& stop) {
      for (int value = 1; !stop.stop_requested(); ++value) {
        const ResidentTable::Update update = server.table.BeginUpdate();
        ASSERT_TRUE(both[0].memory->PreserveSnapshot(server.pool, absl::OkStatus).ok());
        std::fill_n(both[0].memory->data(), kBytes, static_cast<std::byte>(value));
        both[1] = server.Make("small", 1, value);
        server.table.Put(both, Lifetime::Now());
      }
    });
    server.Flush();
    server.Flush();
  }
}

}  // namespace
}  // namespace tensormill
