// One client's shared-memory segment, mapped whole at the size it had when it was opened.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"
#include "kernels/core/mutex.h"
#include "server/memory/file.h"
#include "server/memory/guarded_mapping.h"
#include "server/memory/peer.h"

namespace tensormill {

// Thread-safe. Errors leave it to the caller to name the segment.
class Segment {
 public:
  // While one is held, the segment stays registered with a GPU runtime.
  using Pin = std::shared_ptr<void>;

  // Opens for writing too if `try_writing` and the file's mode allows it.
  static absl::StatusOr<std::shared_ptr<Segment>> Open(const std::filesystem::path& path,
                                                       bool try_writing);
  // INVALID_ARGUMENT unless `file` is a memfd that can be mapped, and can never shrink.
  static absl::StatusOr<struct stat> CheckSealed(const File& file);
  // Of such a file. The segment does not keep it open.
  static absl::StatusOr<std::shared_ptr<Segment>> MapSealed(const File& file,
                                                            const struct stat& checked);

  std::byte* data() const { return mapping_ ? mapping_->data() : nullptr; }
  int64_t bytes() const { return opened_.st_size; }
  bool writable() const { return writable_; }
  uint64_t inode() const { return opened_.st_ino; }
  // The file's modification time as it is now. Only for a named segment.
  int64_t ModifiedUnixNs() const;
  bool IsSameFile(const Segment& other) const {
    return opened_.st_ino == other.opened_.st_ino && opened_.st_dev == other.opened_.st_dev;
  }

  // Whether the file's owner and mode would let `user` read it, or write to it.
  bool Permits(const User& user, bool writing) const;

  // Whether the name still leads to this file, at this size, and the mapping is sound.
  bool IsCurrent() const;
  // After a run: whether every byte that it touched was the file's.
  bool IsIntact() const;

  // Whether PinFor is likely to succeed.
  bool IsPinnableFor(const GpuDevice& device) const {
    return !pin_refused_ && MayRegisterWith(device);
  }
  // Null if `device` cannot transfer the segment directly just now.
  Pin PinFor(GpuDevice& device);

 private:
  Segment(std::filesystem::path path, File file, const struct stat& opened, bool writable,
          std::optional<GuardedMapping> mapping);

  bool poisoned() const { return mapping_ && mapping_->poisoned(); }

  bool sealed() const { return !file_.is_open(); }
  // A hole that is punched in a sealed file does no harm: the mapping stays valid, and is refilled.
  bool MayRegisterWith(const GpuDevice& device) const { return sealed() || device.pins_pages(); }

  const std::filesystem::path path_;
  const File file_;
  const struct stat opened_;
  const bool writable_;
  const std::optional<GuardedMapping> mapping_;  // none for an empty file
  std::atomic<bool> pin_refused_ = false;        // by a runtime

  Mutex pin_mutex_;
  // These three describe the last try, which may have failed.
  Pin pin_ TM_GUARDED_BY(pin_mutex_);
  std::string pin_runtime_ TM_GUARDED_BY(pin_mutex_);
  int64_t pin_change_time_ns_ TM_GUARDED_BY(pin_mutex_) = -1;
};

}  // namespace tensormill
