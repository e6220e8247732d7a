// Resident tensors on disk, in one SQLite file. docs/state.md describes the format.
//
// A save is one transaction, so a crash or a full disk leaves the save before it. Elements are kept
// in chunks, and only those whose hash has changed are written. The hashes also show damage, which
// SQLite would not notice inside a value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/memory/residents.h"
#include "server/memory/store/database.h"
#include "server/memory/store/state_directory.h"

namespace tensormill {

// Not thread-safe.
class TensorStore {
 public:
  // Finds a place for a saved tensor, into which its elements are then read.
  using Allocate = absl::FunctionRef<absl::StatusOr<std::shared_ptr<ResidentMemory>>(
      const ResidentInfo& info, double idle_seconds)>;

  explicit TensorStore(StateDirectory& directory) : directory_(directory) {}

  bool exists() const;
  // Reads a store that exists, in a directory that is held, and changes nothing in it.
  absl::Status Load(Allocate allocate);
  // Ends each memory's snapshot and lets go of it as soon as it has been read.
  absl::Status Save(Snapshot& snapshot);

 private:
  absl::Status LoadAll(Allocate allocate);
  absl::Status LoadChunks(const ResidentInfo& info, std::string_view hashes,
                          ResidentMemory& memory);
  absl::Status SaveTensor(Snapshot::Tensor& tensor, uint64_t& digest);
  absl::Status SaveChunks(Resident& resident, std::string& hashes);
  void WriteOut() const;
  // Gives its chunks' hashes.
  absl::StatusOr<std::string> RemoveRow(const std::string& name, uint64_t& digest);
  absl::Status Shrink();

  StateDirectory& directory_;
  std::optional<Database> database_;
};

}  // namespace tensormill
