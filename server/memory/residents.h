// Tensors that stay in the server between requests. Callers order their use of a name with
// NameLocks; the table keeps the books, gives out versions, and tells the saver what has changed.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "kernels/core/tensor.h"
#include "server/memory/resident_memory.h"
#include "server/memory/store/version_ledger.h"

namespace tensormill {

struct ResidentInfo {
  std::string name;
  TensorType type;
  uint64_t version = 0;
  std::string device;
  double ttl_seconds = 0;  // 0 is forever
  bool transient = false;
  bool lost = false;  // set only in a listing
};

struct Resident {
  ResidentInfo info;
  std::shared_ptr<ResidentMemory> memory;  // while a copy of this is held, it does not expire
  // The GPU that it was saved from, if it is on the host only because that GPU is missing.
  std::string missing_device;
};

// What has changed since the last one that was saved, all as of one moment between requests.
struct Snapshot {
  struct Tensor {
    Resident resident;  // its memory is in a snapshot, or null if only its last use is new
    double idle_seconds;
  };

  std::vector<Tensor> changed;
  std::vector<std::string> removed;
  std::vector<std::string> lost;  // changed, and then lost with their GPU
  std::optional<std::chrono::steady_clock::time_point> since;  // of the first change
};

// Thread-safe.
class ResidentTable {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr size_t kMaxCount = 65536;

  // Each is held until it is dropped.
  using Reservation = std::shared_ptr<void>;
  using Update = std::unique_ptr<ResidentTable, void (*)(ResidentTable*)>;

  // Changes are noted only if `saved`.
  ResidentTable(int64_t limit_bytes, VersionLedger& ledger, bool saved)
      : limit_bytes_(limit_bytes), ledger_(ledger), saved_(saved) {}

  // Counts as a use.
  std::optional<Resident> Find(const std::string& name, Time now);
  // Room under the quota for a tensor of `bytes` to take `name`'s place.
  absl::StatusOr<Reservation> Reserve(const std::string& name, int64_t bytes, Time now);
  // To be held from before an update in place begins until it has been put. No snapshot is taken
  // meanwhile.
  Update BeginUpdate();
  // Gives each its name's next version, and puts all of them in at one moment.
  void Put(std::span<Resident> residents, Time now);
  // At one moment too.
  void Erase(std::span<const std::string> names, Time now);

  // 0 if it does not exist.
  int64_t BytesOf(const std::string& name) const;
  // Sorted by name.
  std::vector<ResidentInfo> List(const std::string& prefix, Time now) const;
  // Frees the tensors whose time is up. They are out of sight already.
  void Expire(Time now);

  // Adds a tensor that the store holds, with its version.
  void Restore(Resident resident, Time last_use);
  // One at a time: each is followed by an EndSnapshot. What was not saved is in the next one again.
  Snapshot BeginSnapshot();
  void EndSnapshot(const Snapshot& snapshot, bool saved);
  // When the oldest change that is not on disk was made.
  std::optional<Time> unsaved_since() const;
  // The versions of the tensors that were written in this run, which are their names' highest.
  std::vector<VersionLedger::Issued> IssuedVersions() const;

  bool saved() const { return saved_; }
  int64_t limit_bytes() const { return limit_bytes_; }
  int64_t bytes() const;
  int64_t host_bytes() const;
  size_t count() const;

 private:
  struct Entry {
    Resident resident;
    Time last_use;
    uint64_t last_leased_version = 0;

    bool Expired(Time now) const;
  };
  using Entries = std::map<std::string, Entry>;
  enum class Change : uint8_t { kUsed, kWritten };

  void Count(const Resident& resident, int sign) TM_REQUIRES(mutex_);
  Entries::iterator Remove(Entries::iterator entry, Time now) TM_REQUIRES(mutex_);
  void RemoveExpired(Time now) TM_REQUIRES(mutex_);
  const Entry* FindSaveable(const std::string& name) const TM_REQUIRES(mutex_);
  void Note(const std::string& name, Change change, Time now) TM_REQUIRES(mutex_);

  const int64_t limit_bytes_;
  VersionLedger& ledger_;
  const bool saved_;

  mutable Mutex mutex_;
  Entries entries_ TM_GUARDED_BY(mutex_);
  int64_t bytes_ TM_GUARDED_BY(mutex_) = 0;
  int64_t host_bytes_ TM_GUARDED_BY(mutex_) = 0;
  int64_t reserved_bytes_ TM_GUARDED_BY(mutex_) = 0;

  std::set<std::string> on_disk_ TM_GUARDED_BY(mutex_);
  std::map<std::string, Change> changes_ TM_GUARDED_BY(mutex_);  // since the last snapshot
  std::optional<Time> changed_since_ TM_GUARDED_BY(mutex_);
  std::optional<Time> saving_since_
      TM_GUARDED_BY(mutex_);  // the same, of the snapshot that is being saved
  CondVar turn_;              // between updates in place and a snapshot
  int updates_ TM_GUARDED_BY(mutex_) = 0;
  bool snapshot_waits_ TM_GUARDED_BY(mutex_) = false;
};

}  // namespace tensormill
