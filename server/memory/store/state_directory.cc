#include "server/memory/store/state_directory.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

// As the XDG Base Directory Specification has it.
std::filesystem::path StateHome() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return state;
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home != '/') {
    const passwd* user = getpwuid(geteuid());
    home = user != nullptr ? user->pw_dir : "/";
  }
  return std::filesystem::path(home) / ".local/state";
}

}  // namespace

std::filesystem::path DefaultStateDirectory(std::vector<std::string> listen_addresses) {
  if (listen_addresses.empty()) return StateHome() / "tensormill/default";
  std::ranges::sort(listen_addresses);
  const std::string all = absl::StrJoin(listen_addresses, "\n");
  return StateHome() / "tensormill" /
         absl::StrCat(absl::Hex(XXH3_64bits(all.data(), all.size()), absl::kZeroPad16));
}

absl::Status MakeStateDirectory(const std::filesystem::path& path) {
  const std::filesystem::path bare = path.has_filename() ? path : path.parent_path();
  std::error_code error;
  std::filesystem::create_directories(bare.parent_path(), error);
  if (error) return absl::UnavailableError(error.message());
  if (mkdir(bare.c_str(), 0700) == 0 || errno == EEXIST) return absl::OkStatus();
  return absl::UnavailableError(std::strerror(errno));
}

absl::StatusOr<File> StateDirectory::Lock() const {
  File directory(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.is_open() && flock(directory.descriptor(), LOCK_EX | LOCK_NB) == 0)
    return directory;
  return absl::UnavailableError(errno == EWOULDBLOCK ? "another server holds it"
                                                     : std::strerror(errno));
}

absl::StatusOr<bool> StateDirectory::HoldIfPresent() {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path_, ignored)) return false;
  absl::StatusOr<File> locked = Lock();
  if (!locked.ok()) {
    return absl::UnavailableError(absl::StrCat("the store in ", path_.string(),
                                               " cannot be used: ", locked.status().message(),
                                               "; --state-dir sets another"));
  }
  const MutexLock lock(mutex_);
  held_ = *std::move(locked);
  return true;
}

absl::Status StateDirectory::Create() {
  const MutexLock lock(mutex_);
  if (held_.is_open()) return absl::OkStatus();
  TM_RETURN_IF_ERROR(MakeStateDirectory(path_));
  TM_ASSIGN_OR_RETURN(File locked, Lock());
  if (std::error_code ignored; !std::filesystem::is_empty(path_, ignored)) {
    return absl::UnavailableError("another server has written there since this one started");
  }
  held_ = std::move(locked);
  return absl::OkStatus();
}

absl::Status StateDirectory::CheckInPlace(const char* file) {
  const MutexLock lock(mutex_);
  struct stat held {};
  struct stat named {};
  if (fstatat(held_.descriptor(), file, &held, 0) == 0 &&
      stat((path_ / file).c_str(), &named) == 0 && held.st_dev == named.st_dev &&
      held.st_ino == named.st_ino) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("the store was removed or moved while the server ran");
}

absl::Status StateDirectory::CheckWritable() const {
  for (std::filesystem::path place = path_;; place = place.parent_path()) {
    if (access((place / ".").c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
    if (errno != ENOENT || !place.has_relative_path()) {
      return absl::UnavailableError(std::strerror(errno));
    }
  }
}

absl::Status StateDirectory::Refuse(const char* file, const absl::Status& cause) const {
  return {
      cause.code(),
      absl::StrCat("the store ", (path_ / file).string(),
                   absl::IsDataLoss(cause) ? " is damaged: " : " cannot be read: ", cause.message(),
                   ". It is left as it is; to start without it, move its directory aside or "
                   "set another with --state-dir")};
}

}  // namespace tensormill
