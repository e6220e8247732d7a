// The directory that holds the store's files. One server at a time holds it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/memory/file.h"

namespace tensormill {

// Under $XDG_STATE_HOME/tensormill, with a name for this set of addresses. None means the defaults.
std::filesystem::path DefaultStateDirectory(std::vector<std::string> listen_addresses);

// Makes it for this user alone, unless it exists.
absl::Status MakeStateDirectory(const std::filesystem::path& path);

// Thread-safe.
class StateDirectory {
 public:
  explicit StateDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }

  // Holds it if it exists, and says whether it does. Fails if another server holds it.
  absl::StatusOr<bool> HoldIfPresent();
  // Makes and holds it, unless it is held already. Files that have appeared there meanwhile are
  // another server's, so they are refused.
  absl::Status Create();
  // Fails once the directory that is held no longer has its name, or lacks this file.
  absl::Status CheckInPlace(const char* file);
  // Whether its modes and its file system would let the store be written. Changes nothing.
  absl::Status CheckWritable() const;

  // Names one of its files in an error from reading it, and says what to do.
  absl::Status Refuse(const char* file, const absl::Status& cause) const;

 private:
  absl::StatusOr<File> Lock() const;

  const std::filesystem::path path_;
  Mutex mutex_;
  File held_ TM_GUARDED_BY(mutex_){-1};
};

}  // namespace tensormill
