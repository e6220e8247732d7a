#include "client/cpp/internal/memfd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace tensormill::client::internal {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;
constexpr int64_t kReserveBytes = int64_t{1} << 30;
constexpr int64_t kUncheckedBytes = int64_t{1} << 20;
constexpr int kMadvCollapse = 25;  // since Linux 6.1

// The first two words of each line.
std::map<std::string, int64_t> ReadFigures(const std::string& path) {
  std::map<std::string, int64_t> figures;
  std::ifstream lines(path);
  for (std::string name; lines >> name && lines >> figures[name];) {
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return figures;
}

// Nothing else limits a memfd but the out-of-memory killer.
bool HasRoom(int64_t bytes, int64_t reserve_bytes) {
  if (bytes <= kUncheckedBytes) return true;
  auto host = ReadFigures("/proc/meminfo");
  if (!host.contains("MemAvailable:")) return true;
  int64_t total = host["MemTotal:"] << 10;
  int64_t free = host["MemAvailable:"] << 10;
  // Versions 2 and 1 of control groups.
  for (const auto& [prefix, name] : {std::pair{"/sys/fs/cgroup/memory.", "max"},
                                     {"/sys/fs/cgroup/memory/memory.", "limit_in_bytes"}}) {
    int64_t limit = 0;
    if (!(std::ifstream(absl::StrCat(prefix, name)) >> limit)) continue;
    auto used = ReadFigures(absl::StrCat(prefix, "stat"));
    total = std::min(total, limit);
    free = std::min(free, limit - used["anon"] - used["rss"] - used["shmem"]);
  }
  return bytes <= free - std::min(total / 4, reserve_bytes);
}

// Addresses for `bytes`, from the start of a huge page, or null.
std::byte* ReserveAddresses(int64_t bytes) {
  const int64_t page = getpagesize();
  bytes = (bytes + page - 1) / page * page;
  void* range =
      mmap(nullptr, bytes + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return nullptr;
  const size_t skipped = -reinterpret_cast<uintptr_t>(range) % kHugePageBytes;
  std::byte* start = static_cast<std::byte*>(range) + skipped;
  if (skipped > 0) munmap(range, skipped);
  munmap(start + bytes, kHugePageBytes - skipped);
  return start;
}

bool MapAt(std::byte* data, int64_t bytes, int file, int flags) {
  return mmap(data, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | flags, file, 0) !=
         MAP_FAILED;
}

// They are quicker to map and to read. Where Linux will not give them, nothing is lost.
void AskForHugePages(std::byte* data, int64_t bytes, int file) {
  if (bytes < kHugePageBytes || ftruncate(file, bytes) != 0 || !MapAt(data, bytes, file, 0)) return;
  // It passes over a range that has no page.
  for (int64_t offset = 0; offset < bytes; offset += kHugePageBytes)
    posix_fallocate(file, offset, 1);
  madvise(data, bytes, kMadvCollapse);
}

}  // namespace

absl::StatusOr<Memfd> MapMemfd(int64_t bytes) {
  const auto failure = [bytes](int error) {
    return absl::ErrnoToStatus(error == EFBIG ? ENOSPC : error,
                               absl::StrCat("cannot allocate ", bytes, " bytes of shared memory"));
  };
  std::byte* const data = HasRoom(bytes, 0) ? ReserveAddresses(bytes) : nullptr;
  if (data == nullptr) return failure(ENOMEM);
  const int file = memfd_create("tensormill", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  absl::Cleanup undo = [&] {
    munmap(data, bytes);
    if (file >= 0) close(file);
  };
  if (file < 0) return failure(errno);

  AskForHugePages(data, bytes, file);
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file, 0, bytes);
  if (error != 0) return failure(error);
  if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      !MapAt(data, bytes, file, MAP_POPULATE)) {
    return failure(errno);
  }
  std::move(undo).Cancel();
  return Memfd{file, data};
}

bool HasSpareRoom(int64_t bytes) { return HasRoom(bytes, kReserveBytes); }

}  // namespace tensormill::client::internal
