#include "server/memory/store/version_ledger.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>

#include "absl/strings/str_format.h"
#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

constexpr const char* kLedgerFile = "versions.db";
constexpr const char* kMarkerFile = "versions.boot";
constexpr const char* kStoppedMarker = "stopped";
constexpr uint64_t kLeaseVersions = 1000;

constexpr Database::Format kLedgerFormat{
    .application_id = 0x544D7672,  // "TMvr"
    .version = 1,
    .schema =
        "CREATE TABLE leases (name TEXT PRIMARY KEY, last INTEGER NOT NULL) WITHOUT ROWID;"
        "CREATE TABLE totals (floor INTEGER NOT NULL, records INTEGER NOT NULL);"
        "INSERT INTO totals VALUES (0, 0);"
        "PRAGMA journal_mode = WAL;",
    .settings = "PRAGMA synchronous = NORMAL",
};
constexpr const char* kHighestLease = "SELECT max(last) FROM leases";
constexpr const char* kSetFloor = "UPDATE totals SET floor = ?";

std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

// No name is written once a microsecond, so versions that count on from the clock never catch up
// with it. The other term is for a host whose clock starts anew.
uint64_t FloorAbove(uint64_t highest_recorded) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<uint64_t>(now / std::chrono::microseconds(1), highest_recorded + (1ULL << 32));
}

}  // namespace

absl::Status VersionLedger::Load(bool has_tensors) {
  const MutexLock lock(mutex_);
  std::error_code ignored;
  if (!std::filesystem::exists(directory_->path() / kLedgerFile, ignored)) {
    if (has_tensors) floor_ = FloorAbove(0);
    return absl::OkStatus();
  }
  const absl::Status status = [&]() TM_REQUIRES(mutex_) -> absl::Status {
    TM_ASSIGN_OR_RETURN(database_, Database::Open(directory_->path() / kLedgerFile, kLedgerFormat));
    TM_RETURN_IF_ERROR(
        database_->ForEach("PRAGMA integrity_check(1)", {}, [](const Database::Row& row) {
          return row.Bytes(0) == "ok" ? absl::OkStatus()
                                      : absl::DataLossError("its pages do not fit together");
        }));
    TM_ASSIGN_OR_RETURN(names_, database_->Integer("SELECT count(*) FROM leases"));
    TM_ASSIGN_OR_RETURN(floor_, database_->Integer("SELECT floor FROM totals"));
    TM_ASSIGN_OR_RETURN(records_, database_->Integer("SELECT records FROM totals"));
    std::string state;
    int64_t written = 0;
    // SQLite drops a damaged end of its log in silence, which the count shows.
    if (std::ifstream(directory_->path() / kMarkerFile) >> state >> written &&
        records_ >= written) {
      stopped_cleanly_ = state == kStoppedMarker;
      if (stopped_cleanly_ || state == BootId()) return absl::OkStatus();
    }
    TM_ASSIGN_OR_RETURN(const uint64_t highest, database_->Integer(kHighestLease));
    floor_ = FloorAbove(std::max(floor_, highest));
    return absl::OkStatus();
  }();
  on_disk_ = status.ok();
  return status.ok() ? status : directory_->Refuse(kLedgerFile, status);
}

VersionLedger::Lease VersionLedger::Extend(const std::string& name, uint64_t current) {
  const MutexLock lock(mutex_);
  if (!std::exchange(prepared_, true)) Prepare();
  const absl::StatusOr<int64_t> recorded =
      database_ ? database_->Integer("SELECT last FROM leases WHERE name = ?", {name}) : 0;
  const uint64_t used = recorded.ok() ? *recorded : FloorAbove(floor_);
  // A tensor that has lived through the failures is above its own name's unrecorded leases.
  const uint64_t first =
      std::max({current, used, floor_, current == 0 ? highest_unrecorded_ : 0}) + 1;
  Lease lease{first, first + kLeaseVersions - 1};
  if (!database_ || !Record(name, lease.last, used == 0).ok()) {
    MarkIncomplete();
    // The next start will then count on from the records, so this lease must be out of their way.
    if (marker_is_stale_) lease.first = std::max(first, FloorAbove(floor_));
    lease.last = lease.first + kLeaseVersions - 1;
    highest_unrecorded_ = std::max(highest_unrecorded_, lease.last);
  }
  return lease;
}

void VersionLedger::Prepare() {
  if (directory_ != nullptr && !OpenOnDisk().ok()) MarkIncomplete();
  if (database_) return;
  if (absl::StatusOr<Database> temporary = Database::Create({}, kLedgerFormat); temporary.ok()) {
    database_ = *std::move(temporary);
  }
}

absl::Status VersionLedger::OpenOnDisk() {
  TM_RETURN_IF_ERROR(directory_->Create());
  if (!std::exchange(on_disk_, true)) {
    TM_ASSIGN_OR_RETURN(database_,
                        Database::Create(directory_->path() / kLedgerFile, kLedgerFormat));
  }
  TM_RETURN_IF_ERROR(database_->Run(kSetFloor, {static_cast<int64_t>(floor_)}));
  marker_ =
      File(open((directory_->path() / kMarkerFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  marker_state_ = BootId();
  return WriteMarker(/*flush=*/true);
}

absl::Status VersionLedger::Record(const std::string& name, uint64_t last, bool is_new) {
  if (is_new && names_ >= options_.max_names) {
    TM_ASSIGN_OR_RETURN(const uint64_t highest, database_->Integer(kHighestLease));
    floor_ = std::max(floor_, highest);
    TM_RETURN_IF_ERROR(database_->Transaction([&]() TM_REQUIRES(mutex_) {
      TM_RETURN_IF_ERROR(database_->Run(kSetFloor, {static_cast<int64_t>(floor_)}));
      return database_->Run("DELETE FROM leases");
    }));
    names_ = 0;
  }
  TM_RETURN_IF_ERROR(database_->Transaction([&]() TM_REQUIRES(mutex_) {
    TM_RETURN_IF_ERROR(database_->Run("UPDATE totals SET records = ?", {records_ + 1}));
    return database_->Run("REPLACE INTO leases VALUES (?, ?)", {name, static_cast<int64_t>(last)});
  }));
  ++records_;
  names_ += is_new ? 1 : 0;
  return marker_.is_open() ? WriteMarker(/*flush=*/false) : absl::OkStatus();
}

void VersionLedger::Close(std::span<const Issued> issued) {
  const MutexLock lock(mutex_);
  if (!prepared_ || !on_disk_ || !complete_) return;
  absl::Status status = database_->Transaction([&]() TM_REQUIRES(mutex_) {
    for (const auto& [name, version] : issued) {
      TM_RETURN_IF_ERROR(database_->Run("UPDATE leases SET last = ? WHERE name = ?",
                                        {static_cast<int64_t>(version), name}));
    }
    return absl::OkStatus();
  });
  if (status.ok()) status = database_->Run("PRAGMA wal_checkpoint(TRUNCATE)");
  // If this is not reached, the marker stays that of this boot, which is as safe.
  marker_state_ = kStoppedMarker;
  if (status.ok()) WriteMarker(/*flush=*/true).IgnoreError();
}

// It has one length, so that one write replaces it.
absl::Status VersionLedger::WriteMarker(bool flush) const {
  const std::string text = absl::StrFormat("%-40s %20d\n", marker_state_, records_);
  const bool written =
      pwrite(marker_.descriptor(), text.data(), text.size(), 0) == std::ssize(text) &&
      (!flush || fsync(marker_.descriptor()) == 0);
  return written ? absl::OkStatus() : absl::UnavailableError(std::strerror(errno));
}

// A file can be removed from a full disk, though not from one that has become read-only.
void VersionLedger::MarkIncomplete() {
  if (!std::exchange(complete_, false) || !on_disk_) return;
  marker_is_stale_ = unlink((directory_->path() / kMarkerFile).c_str()) != 0 && errno != ENOENT;
  fsync(File(open(directory_->path().c_str(), O_RDONLY | O_CLOEXEC)).descriptor());
}

}  // namespace tensormill
