#include "server/memory/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <string_view>
#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

// A file's times advance in ticks of up to 10 ms, so a change this recent could hide a later one.
constexpr int64_t kSettleNs = 20'000'000;

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

bool HasSettled(int64_t change_time_ns) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return Nanoseconds(now) - change_time_ns > kSettleNs;
}

// Populating or pinning a hole would take memory from a /dev/shm that a neighbour needs.
bool HasHoles(const struct stat& file) { return file.st_blocks * 512 < file.st_size; }

absl::Status OpenError(int error) {
  switch (error) {
    case ENOENT:
      return absl::NotFoundError("does not exist; do the client and the server share /dev/shm?");
    case ELOOP:
      return Invalid("is a symbolic link, expected a plain segment");
    case EISDIR:
      return Invalid("is not a regular file, expected a plain segment");
    case EACCES:
    case EPERM:
      return absl::PermissionDeniedError(
          absl::StrCat("its owner and mode keep out the server's user, ", geteuid()));
    case EMFILE:
    case ENFILE:
    case ENOMEM:
      return absl::ResourceExhaustedError(absl::StrCat("cannot be opened: ", std::strerror(error)));
    default:
      return Invalid("cannot be opened: ", std::strerror(error));
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<Segment>> Segment::Open(const std::filesystem::path& path,
                                                       bool try_writing) {
  // Without O_NONBLOCK, a named pipe would hold the thread.
  constexpr int kFlags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  File file(try_writing ? open(path.c_str(), O_RDWR | kFlags) : -1);
  const bool writable = file.is_open();
  // After any other failure a second try could succeed, and the segment would stay read-only.
  if (!try_writing || (!writable && (errno == EACCES || errno == EPERM || errno == EROFS))) {
    file = File(open(path.c_str(), O_RDONLY | kFlags));
  }
  struct stat opened {};
  if (!file.is_open() || fstat(file.descriptor(), &opened) != 0) return OpenError(errno);
  if (!S_ISREG(opened.st_mode)) return Invalid("is not a regular file, expected a plain segment");
  // A second name could be one that the access rules keep out.
  if (opened.st_nlink > 1) return Invalid("has a hard link, expected a segment with one name");

  std::optional<GuardedMapping> mapping;
  if (opened.st_size > 0) {
    TM_ASSIGN_OR_RETURN(mapping,
                        GuardedMapping::Map(file.descriptor(), opened.st_size,
                                            {.writable = writable, .populate = !HasHoles(opened)}));
  }
  return std::shared_ptr<Segment>(
      new Segment(path, std::move(file), opened, writable, std::move(mapping)));
}

absl::StatusOr<struct stat> Segment::CheckSealed(const File& file) {
  const int descriptor = file.descriptor();
  // This comes first, since asking another file system anything could block.
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct statfs system {};
  struct stat sealed {};
  if (seals < 0 || fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC ||
      fstat(descriptor, &sealed) != 0) {
    return Invalid("the descriptor is another kind of file, expected a memfd of ordinary pages");
  }
  if ((seals & F_SEAL_SHRINK) == 0) return Invalid("the memory can shrink, expected F_SEAL_SHRINK");
  if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0 ||
      (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR) {
    return Invalid("the memory is not open for both reading and writing, expected it to be");
  }
  // The server would be charged for the pages that it touched first.
  if (sealed.st_size == 0 || HasHoles(sealed)) {
    return Invalid("the memory is empty or has holes, expected all of it to be allocated");
  }
  return sealed;
}

absl::StatusOr<std::shared_ptr<Segment>> Segment::MapSealed(const File& file,
                                                            const struct stat& checked) {
  TM_ASSIGN_OR_RETURN(GuardedMapping mapping,
                      GuardedMapping::Map(file.descriptor(), checked.st_size,
                                          {.writable = true, .populate = true}));
  return std::shared_ptr<Segment>(new Segment({}, File(-1), checked, true, std::move(mapping)));
}

Segment::Segment(std::filesystem::path path, File file, const struct stat& opened, bool writable,
                 std::optional<GuardedMapping> mapping)
    : path_(std::move(path)),
      file_(std::move(file)),
      opened_(opened),
      writable_(writable),
      mapping_(std::move(mapping)) {}

bool Segment::Permits(const User& user, bool writing) const {
  const bool in_group = std::ranges::count(user.groups, opened_.st_gid) > 0;
  const int shift = user.uid == opened_.st_uid ? 6 : in_group ? 3 : 0;
  return user.uid == 0 || (opened_.st_mode >> shift & (writing ? S_IWOTH : S_IROTH)) != 0;
}

int64_t Segment::ModifiedUnixNs() const {
  struct stat now {};
  return Nanoseconds((fstat(file_.descriptor(), &now) == 0 ? now : opened_).st_mtim);
}

bool Segment::IsCurrent() const {
  // No other file can get this one's inode number while it is open.
  struct stat now {};
  return !poisoned() && lstat(path_.c_str(), &now) == 0 && now.st_ino == opened_.st_ino &&
         now.st_size == opened_.st_size && now.st_mode == opened_.st_mode &&
         now.st_uid == opened_.st_uid && now.st_gid == opened_.st_gid;
}

bool Segment::IsIntact() const {
  // A cut within the last page raises no signal.
  struct stat now {};
  return !poisoned() &&
         (sealed() || (fstat(file_.descriptor(), &now) == 0 && now.st_size >= opened_.st_size));
}

// A pin holds the file's pages as they were: after a truncation and regrowth, a GPU would go on
// reading the old ones. Such a change shows in the file's change time, and the pin is made again.
Segment::Pin Segment::PinFor(GpuDevice& device) {
  if (!MayRegisterWith(device)) return nullptr;
  struct stat now = opened_;
  if (!mapping_ || poisoned() || (!sealed() && fstat(file_.descriptor(), &now) != 0))
    return nullptr;
  const int64_t change_time_ns = Nanoseconds(now.st_ctim);
  const std::string_view runtime =
      std::string_view(device.name()).substr(0, device.name().find(':'));

  const MutexLock lock(pin_mutex_);
  if (change_time_ns == pin_change_time_ns_) return runtime == pin_runtime_ ? pin_ : nullptr;
  if (pin_.use_count() > 1) return nullptr;  // a job still uses the stale one
  pin_.reset();
  if (!sealed() && (!HasSettled(change_time_ns) || now.st_size < bytes() || HasHoles(now)))
    return nullptr;

  pin_change_time_ns_ = change_time_ns;
  pin_runtime_ = runtime;
  pin_refused_ = !device.Register(data(), bytes(), !writable_).ok();
  if (!pin_refused_) pin_ = Pin(data(), [&device](void* data) { device.Unregister(data); });
  return pin_;
}

}  // namespace tensormill
