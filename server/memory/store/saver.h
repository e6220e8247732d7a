// Brings resident tensors back at start, and saves them in the background from then on.
//
// A save begins early enough to end within the interval of the oldest change that it holds. One
// that fails leaves the last good state on disk, and is tried again; requests go on meanwhile.
#pragma once

#include <span>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/core/mutex.h"
#include "server/memory/residents.h"
#include "server/memory/store/tensor_store.h"

namespace tensormill {

// Thread-safe.
class Saver {
 public:
  using Done = absl::AnyInvocable<void(absl::Status)>;

  Saver(StateDirectory& directory, VersionLedger& ledger, ResidentTable& table, double save_seconds)
      : directory_(directory), ledger_(ledger), table_(table), save_seconds_(save_seconds) {}

  // Fills the table, and starts saving. A store that is damaged, newer, held by another server or
  // too large for the limits is refused by name and left untouched.
  absl::Status Start(BufferPool& pool, std::span<GpuDevice* const> gpus);
  // Calls `done`, on the saver's thread, once all changes so far are on disk or have failed to be.
  void Flush(Done done);
  // Saves what is left, and returns false if changes are lost. No request may come after this.
  bool Stop();

  const std::filesystem::path& path() const { return directory_.path(); }
  double save_seconds() const { return save_seconds_; }
  // Why saving fails, or OK.
  absl::Status health() const;

 private:
  absl::Status Restore(BufferPool& pool, std::span<GpuDevice* const> gpus);
  void Work(const std::stop_token& stop);
  // Waits for a flush, a stop or that time, and takes the flushes.
  std::vector<Done> AwaitFlushes(const std::stop_token& stop,
                                 std::chrono::steady_clock::time_point until);
  absl::Status Save();
  void Report(const absl::Status& status);

  StateDirectory& directory_;
  VersionLedger& ledger_;
  ResidentTable& table_;
  const double save_seconds_;
  TensorStore store_{directory_};  // for one thread at a time

  mutable Mutex mutex_;
  CondVar flush_wanted_;
  std::vector<Done> flushes_ TM_GUARDED_BY(mutex_);
  absl::Status health_ TM_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace tensormill
