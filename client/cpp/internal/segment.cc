#include "client/cpp/internal/segment.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace tensormill::client::internal {
namespace {

// The server keeps a mapping of each segment, so both their number and their size are bounded.
constexpr size_t kMaxSegments = 64;
constexpr size_t kCrowdedSegments = 16;
constexpr int64_t kMaxIdleBytes = int64_t{512} << 20;
constexpr int64_t kReserveBytes = int64_t{1} << 30;

constexpr const char* kPrefix = "tensormill-cpp-";

// A segment is locked before it gets its size, and its maker's mapping holds the lock until that
// process ends. Unlike a process id, this also holds between containers.
void UnlinkAbandoned() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/dev/shm", error), end; entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    const int file = open(entry->path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) continue;
    struct stat found = {};
    if (fstat(file, &found) == 0 && found.st_uid == geteuid() && found.st_size > 0 &&
        flock(file, LOCK_EX | LOCK_NB) == 0) {
      unlink(entry->path().c_str());
    }
    close(file);
  }
}

// Containers that share /dev/shm repeat process ids.
std::string NewName(int pid) {
  std::random_device random;
  const uint64_t bits = uint64_t{random()} << 32 | random();
  return absl::StrCat(kPrefix, pid, "-", absl::Hex(bits, absl::kZeroPad16));
}

// At most an eighth more, so that sizes which vary a little share segments.
int64_t RoundUp(int64_t bytes) {
  const auto unit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes) / 8 | 4096));
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

struct Segment::Registry {
  std::mutex mutex;
  std::set<Segment*> named;  // from before it is mapped, since reserving can take seconds
  std::map<uintptr_t, std::weak_ptr<Segment>> by_address;
  bool closed = false;
};

// Never destroyed, since a static array may outlive it.
Segment::Registry& Segment::TheRegistry() {
  static Registry* const registry = [] {
    UnlinkAbandoned();
    std::atexit(UnlinkAll);
    pthread_atfork(
        BeforeFork, [] { AfterFork(false); }, [] { AfterFork(true); });
    return new Registry;
  }();
  return *registry;
}

// The copies are made now, since the parent may change or reuse a result before its child first
// runs.
void Segment::BeforeFork() {
  Registry& registry = TheRegistry();
  registry.mutex.lock();
  for (Segment* segment : registry.named) {
    if (!segment->holds_result_) continue;
    void* copy =
        mmap(nullptr, segment->bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy != MAP_FAILED) std::memcpy(copy, segment->data_, segment->bytes_);
    segment->copy_for_child_ = copy;
  }
}

void Segment::AfterFork(bool in_child) {
  Registry& registry = TheRegistry();
  for (Segment* segment : registry.named) {
    void* copy = std::exchange(segment->copy_for_child_, nullptr);
    const size_t bytes = segment->bytes_;
    if (copy == nullptr) {
      segment->forked_ = true;
    } else if (!in_child) {
      if (copy != MAP_FAILED) munmap(copy, bytes);
    } else if (copy == MAP_FAILED || mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                                            segment->data_) == MAP_FAILED) {
      // With no memory for a copy, a child that touches the result must not reach its parent's.
      mprotect(segment->data_, bytes, PROT_NONE);
    }
  }
  registry.mutex.unlock();
}

Segment::Segment(int64_t bytes)
    : creator_pid_(getpid()), name_(NewName(creator_pid_)), bytes_(bytes) {}

absl::StatusOr<std::shared_ptr<Segment>> Segment::Create(int64_t bytes, uint32_t mode) {
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error == EFBIG ? ENOSPC : error,
                               absl::StrCat("cannot reserve ", bytes, " bytes in /dev/shm"));
  };
  std::shared_ptr<Segment> segment(new Segment(std::max<int64_t>(bytes, 1)));
  Registry& registry = TheRegistry();

  std::unique_lock lock(registry.mutex);
  if (registry.closed) return failure(ECANCELED);
  const int file = shm_open(("/" + segment->name_).c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file < 0) return failure(errno);
  const absl::Cleanup close_file = [file] { close(file); };
  segment->linked_ = true;
  registry.named.insert(segment.get());
  lock.unlock();

  if (flock(file, LOCK_SH) != 0 || fchmod(file, mode) != 0) return failure(errno);
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file, 0, segment->bytes_);
  if (error != 0) return failure(error);
  void* data =
      mmap(nullptr, segment->bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (data == MAP_FAILED) return failure(errno);
  segment->data_ = static_cast<std::byte*>(data);

  lock.lock();
  registry.by_address[reinterpret_cast<uintptr_t>(data)] = segment;
  return segment;
}

std::shared_ptr<Segment> Segment::Holding(const void* begin, int64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(begin);
  Registry& registry = TheRegistry();
  std::shared_ptr<Segment> segment;
  {
    const std::lock_guard lock(registry.mutex);
    const auto after = registry.by_address.upper_bound(address);
    if (after != registry.by_address.begin()) segment = std::prev(after)->second.lock();
  }
  if (segment == nullptr || !segment->linked()) return nullptr;
  const uintptr_t end = reinterpret_cast<uintptr_t>(segment->data_) + segment->bytes_;
  return address + bytes <= end ? segment : nullptr;
}

void Segment::UnlinkAll() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.closed = true;
  for (Segment* segment : registry.named) segment->Unlink();
}

Segment::~Segment() {
  Unlink();
  Registry& registry = TheRegistry();
  {
    const std::lock_guard lock(registry.mutex);
    registry.named.erase(this);
    registry.by_address.erase(reinterpret_cast<uintptr_t>(data_));
  }
  if (data_ != nullptr) munmap(data_, bytes_);
}

void Segment::Unlink() {
  // A child of fork() must leave its parent's names alone.
  if (linked_.exchange(false) && !inherited()) shm_unlink(("/" + name_).c_str());
}

void Segment::Detach() {
  const std::lock_guard lock(TheRegistry().mutex);
  if (detached_ || shared_by_fork()) return;
  const int file = shm_open(("/" + name_).c_str(), O_RDONLY, 0);
  Unlink();
  if (file < 0) return;
  const absl::Cleanup close_file = [file] { close(file); };
  detached_ = true;
  // A private mapping follows the file until a page is written. Unlike a copy, writing each page
  // with what it holds loses nothing that another thread stores meanwhile.
  if (mmap(data_, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) == MAP_FAILED) {
    return;
  }
  auto* const bytes = reinterpret_cast<volatile uint8_t*>(data_);
  for (int64_t i = 0, page = getpagesize(); i < bytes_; i += page) {
    __atomic_fetch_or(bytes + i, 0, __ATOMIC_SEQ_CST);
  }
}

bool Segment::inherited() const { return getpid() != creator_pid_; }

bool HasSpareRoom(int64_t bytes) {
  struct statvfs space = {};
  if (statvfs("/dev/shm", &space) != 0) return false;
  const auto total = static_cast<int64_t>(space.f_blocks * space.f_frsize);  // 0 with no limit
  const auto free = static_cast<int64_t>(space.f_bavail * space.f_frsize);
  return total == 0 || bytes <= free - std::min(total / 2, kReserveBytes);
}

std::shared_ptr<Segment> StagingPool::Borrow(int64_t bytes) {
  std::shared_ptr<Segment> segment;
  {
    const std::lock_guard lock(mutex_);
    if (lent_count_ >= kMaxSegments) return nullptr;
    segment = TakeIdle(bytes);
  }
  if (segment == nullptr) segment = Create(RoundUp(bytes));
  if (segment == nullptr) {
    DropIdle();
    segment = Create(bytes);
  }
  if (segment == nullptr) return nullptr;

  const std::lock_guard lock(mutex_);
  ++lent_count_;
  lent_bytes_ += segment->bytes();
  return {segment.get(), [segment, weak_pool = weak_from_this()](Segment*) mutable {
            // In a child of fork(), the pool's lock may be held by a thread that is not there.
            if (segment->inherited()) return;
            if (const auto pool = weak_pool.lock()) pool->Return(std::move(segment));
          }};
}

bool StagingPool::Crowded() const {
  const std::lock_guard lock(mutex_);
  return lent_count_ > kCrowdedSegments || lent_bytes_ > kMaxIdleBytes;
}

void StagingPool::DropIdle() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

// The most recently used of the right size, which is the likeliest to be in cache.
std::shared_ptr<Segment> StagingPool::TakeIdle(int64_t bytes) {
  const auto fits = std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& segment) {
    return segment->bytes() >= bytes && segment->bytes() <= 2 * bytes;
  });
  if (fits == idle_.rend()) return nullptr;
  std::shared_ptr<Segment> segment = std::move(*fits);
  idle_.erase(std::next(fits).base());
  idle_bytes_ -= segment->bytes();
  return segment;
}

std::shared_ptr<Segment> StagingPool::Create(int64_t bytes) const {
  return HasSpareRoom(bytes) ? Segment::Create(bytes, mode_).value_or(nullptr) : nullptr;
}

void StagingPool::Return(std::shared_ptr<Segment> segment) {
  segment->set_holds_result(false);
  const std::lock_guard lock(mutex_);
  --lent_count_;
  lent_bytes_ -= segment->bytes();
  if (!segment->linked() || segment->bytes() > kMaxIdleBytes) return;
  idle_bytes_ += segment->bytes();
  idle_.push_back(std::move(segment));
  while (idle_.size() > kMaxSegments || idle_bytes_ > kMaxIdleBytes) {
    idle_bytes_ -= idle_.front()->bytes();
    idle_.erase(idle_.begin());
  }
}

}  // namespace tensormill::client::internal
