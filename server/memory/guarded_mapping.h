// A mapping of a file that someone else may truncate.
//
// Touching a page past a file's end raises SIGBUS. The handler here marks the mapping as poisoned
// and puts private zeroed memory in its place, so the kernel that touched it runs to its end, and
// its result can be thrown away. Threads that touch such mappings must leave SIGBUS unblocked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace tensormill {

class GuardedMapping {
 public:
  static constexpr int kMaxCount = 16384;  // at one time

  struct Options {
    bool writable;
    bool populate;  // faults every page in at once, which also gives a file's holes memory
  };

  // `bytes` is more than 0.
  static absl::StatusOr<GuardedMapping> Map(int file, int64_t bytes, Options options);

  std::byte* data() const;
  int64_t bytes() const;
  bool poisoned() const;

  struct Slot;  // in the table that the handler searches

 private:
  using OwnedSlot = std::unique_ptr<Slot, void (*)(Slot*)>;

  explicit GuardedMapping(OwnedSlot slot) : slot_(std::move(slot)) {}

  OwnedSlot slot_;
};

}  // namespace tensormill
