// Makes sure that no version of a name is ever given out twice.
//
// A name's versions are leased a thousand at a time, and each lease is written down before its
// first version is used. So after a delete or a crash, the name goes on above its last lease. The
// records are in a database, which keeps memory bounded however many names come and go.
//
// Records are not flushed to the disk, since requests wait for them. They outlast the process but
// perhaps not the machine, so a marker file says under which boot they are complete, and how many
// were written. If some may be missing, every name goes on above a floor that no earlier version
// can have reached.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "kernels/core/mutex.h"
#include "server/memory/store/database.h"
#include "server/memory/store/state_directory.h"

namespace tensormill {

// Thread-safe.
class VersionLedger {
 public:
  struct Options {
    // Past this many names, the records give way to a floor that is above them all.
    int64_t max_names = 1 << 20;
  };
  struct Lease {
    uint64_t first;
    uint64_t last;
  };
  struct Issued {
    std::string name;
    uint64_t version;
  };

  // Without a directory, the records end with the process.
  VersionLedger(StateDirectory* directory, Options options)
      : directory_(directory), options_(options) {}

  // Reads a directory that is held, and changes nothing in it.
  absl::Status Load(bool has_tensors);
  // Whether the last server that wrote there stopped in good order.
  bool stopped_cleanly() const { return stopped_cleanly_; }

  // Versions above `current` and above all that the name has had. A disk that fails does not stop
  // this: the next start then raises the floor.
  Lease Extend(const std::string& name, uint64_t current);

  // Gives back the rest of these names' leases, so that they go on without a gap after a restart.
  // Nothing may be leased afterwards.
  void Close(std::span<const Issued> issued);

 private:
  void Prepare() TM_REQUIRES(mutex_);
  absl::Status OpenOnDisk() TM_REQUIRES(mutex_);
  absl::Status Record(const std::string& name, uint64_t last, bool is_new) TM_REQUIRES(mutex_);
  absl::Status WriteMarker(bool flush) const TM_REQUIRES(mutex_);
  void MarkIncomplete() TM_REQUIRES(mutex_);

  StateDirectory* const directory_;
  const Options options_;
  bool stopped_cleanly_ = false;

  Mutex mutex_;
  std::optional<Database> database_ TM_GUARDED_BY(mutex_);
  bool prepared_ TM_GUARDED_BY(mutex_) = false;
  bool on_disk_ TM_GUARDED_BY(mutex_) = false;
  bool complete_ TM_GUARDED_BY(mutex_) = true;
  bool marker_is_stale_ TM_GUARDED_BY(mutex_) =
      false;  // whether it calls records complete that are not
  File marker_ TM_GUARDED_BY(mutex_){-1};
  std::string marker_state_ TM_GUARDED_BY(mutex_);
  int64_t records_ TM_GUARDED_BY(mutex_) = 0;  // ever written
  int64_t names_ TM_GUARDED_BY(mutex_) = 0;
  uint64_t floor_ TM_GUARDED_BY(mutex_) = 0;
  uint64_t highest_unrecorded_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill
