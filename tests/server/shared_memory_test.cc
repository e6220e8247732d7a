#include "server/memory/shared_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>
#include <thread>

#include "gtest/gtest.h"
#include "tests/server/fake_gpu.h"
#include "tests/server/scratch_directory.h"

namespace tensormill {
namespace {

class SharedMemoryTest : public testing::Test {
 protected:
  absl::StatusOr<std::shared_ptr<Segment>> Open(const std::string& name) {
    return memory_.Open(name, SharedMemory::Access::kRead, {User{geteuid()}});
  }

  static char Touch(const std::byte* byte) { return *reinterpret_cast<const volatile char*>(byte); }

  // Past the time in which a change counts as too recent to pin.
  static void Settle() { std::this_thread::sleep_for(std::chrono::milliseconds(40)); }

  const ScratchDirectory directory_;
  FakeGpu gpu_{"fake:0"};
  SharedMemory memory_{{.directory = directory_.path(), .read_grants = {"*"}, .max_kept = 2}};
};

TEST_F(SharedMemoryTest, ACallerGetsOnlyWhatItsUserCouldOpenUnlessANameIsGranted) {
  using enum SharedMemory::Access;
  const std::filesystem::path path = directory_.Write("tensormill-a", "x");
  ASSERT_TRUE(geteuid() != 0 || chown(path.c_str(), 1000, 1000) == 0);
  struct stat file {};
  ASSERT_EQ(stat(path.c_str(), &file), 0);
  const Peer owner{User{file.st_uid}};
  const Peer colleague{User{file.st_uid + 1, {7, file.st_gid}}};
  const Peer stranger{User{file.st_uid + 1, {file.st_gid + 1}}};
  SharedMemory plain({.directory = directory_.path()});
  SharedMemory granting({.directory = directory_.path(), .read_grants = {"*-a"}});
  const auto rights = [](SharedMemory& memory, const Peer& peer) {
    return std::string(memory.Open("tensormill-a", kRead, peer).ok() ? "r" : "-") +
           (memory.Open("tensormill-a", kWrite, peer).ok() ? "w" : "-");
  };
  for (const auto& [mode, expected] :
       {std::pair(0600, "rw----"), {0640, "rwr---"}, {0664, "rwrwr-"}}) {
    ASSERT_EQ(chmod(path.c_str(), mode), 0);
    EXPECT_EQ(rights(plain, owner) + rights(plain, colleague) + rights(plain, stranger), expected);
    EXPECT_EQ(rights(granting, stranger), "r-");
  }
}

TEST_F(SharedMemoryTest, ATouchPastTheEndPoisonsOnlyThatMapping) {
  const std::string contents(1 << 17, 'x');
  directory_.Write("a", contents);
  directory_.Write("b", contents);
  const auto cut = *Open("a");
  const auto whole = *Open("b");
  directory_.Write("a", "");
  EXPECT_EQ(Touch(cut->data() + 100000), 0);
  directory_.Write("a", contents);

  EXPECT_FALSE(cut->IsIntact());
  EXPECT_TRUE(whole->IsIntact());
  EXPECT_EQ(Touch((*Open("a"))->data() + 100000), 'x');
}

TEST_F(SharedMemoryTest, ACutWithinTheLastPageIsNoticed) {
  directory_.Write("a", "1234");
  const auto segment = *Open("a");
  directory_.Write("a", "123");
  EXPECT_FALSE(segment->IsIntact());
}

TEST_F(SharedMemoryTest, AnyOtherBusErrorStillKills) {
  directory_.Write("a", "x");
  ASSERT_TRUE(Open("a").ok());
  const void* past_end = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fileno(std::tmpfile()), 0);
  EXPECT_DEATH(Touch(static_cast<const std::byte*>(past_end)), "");
}

TEST_F(SharedMemoryTest, OnlyPlainFilesWithOneNameAreOpened) {
  std::filesystem::create_hard_link(directory_.Write("secret", "x"), directory_.path() / "link");
  std::filesystem::create_directory(directory_.path() / "folder");
  ASSERT_EQ(mkfifo((directory_.path() / "pipe").c_str(), 0600), 0);
  for (const char* name : {"link", "folder", "pipe", "..", "//secret", ""}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Open(name).status())) << name;
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Open(std::string("a\0b", 3)).status()));
}

TEST_F(SharedMemoryTest, KeepsTheMappingsThatWereUsedLast) {
  for (const char* name : {"a", "b", "c"}) directory_.Write(name, "x");
  const std::weak_ptr<Segment> a = *Open("a");
  const std::weak_ptr<Segment> b = *Open("b");
  EXPECT_EQ(*Open("/a"), a.lock());
  ASSERT_TRUE(Open("c").ok());
  EXPECT_FALSE(a.expired());
  EXPECT_TRUE(b.expired());
}

TEST_F(SharedMemoryTest, HolesAreNeitherFilledNorPinned) {
  const std::filesystem::path path = directory_.Write("a", "");
  std::filesystem::resize_file(path, 1 << 20);
  Settle();
  EXPECT_EQ((*Open("a"))->PinFor(gpu_), nullptr);
  struct stat file {};
  ASSERT_EQ(stat(path.c_str(), &file), 0);
  EXPECT_EQ(file.st_blocks, 0);
}

TEST_F(SharedMemoryTest, IsNotRegisteredWhereItsPagesWouldNotBeHeld) {
  directory_.Write("a", "old");
  Settle();
  FakeGpu following("hip:0");
  following.pins = false;
  EXPECT_FALSE((*Open("a"))->IsPinnableFor(following));
  EXPECT_EQ((*Open("a"))->PinFor(following), nullptr);
  EXPECT_EQ(following.registrations, 0);

  EXPECT_TRUE((*Open("a"))->IsPinnableFor(gpu_));
  EXPECT_NE((*Open("a"))->PinFor(gpu_), nullptr);
}

TEST_F(SharedMemoryTest, IsPinnedOnceAndAgainWhenItsPagesMayBeNew) {
  directory_.Write("a", "old");
  Settle();
  Segment::Pin in_use = (*Open("a"))->PinFor(gpu_);
  ASSERT_NE(in_use, nullptr);
  EXPECT_EQ((*Open("a"))->PinFor(gpu_), in_use);

  directory_.Write("a", "new");
  Settle();
  EXPECT_EQ((*Open("a"))->PinFor(gpu_), nullptr);
  in_use.reset();
  EXPECT_NE((*Open("a"))->PinFor(gpu_), nullptr);
  EXPECT_EQ(gpu_.registrations, 2);

  std::filesystem::remove(directory_.path() / "a");
  memory_.Sweep();
  EXPECT_EQ(gpu_.unregistrations, 2);
}

}  // namespace
}  // namespace tensormill
