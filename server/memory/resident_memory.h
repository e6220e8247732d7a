// A resident tensor's bytes, on the host or on one GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/backend.h"
#include "kernels/core/mutex.h"
#include "server/memory/buffer_pool.h"

namespace tensormill {

// Thread-safe, but callers order their use of the bytes themselves.
class ResidentMemory {
 public:
  // On `device`, or if that is null from `pool`.
  static absl::StatusOr<std::shared_ptr<ResidentMemory>> Allocate(int64_t bytes, GpuDevice* device,
                                                                  BufferPool& pool);

  explicit ResidentMemory(Block block)
      : block_(std::move(block)), data_(block_.data()), capacity_bytes_(block_.bytes()) {}
  // Takes over memory from device.Allocate.
  ResidentMemory(GpuDevice& device, void* data, int64_t bytes)
      : device_(&device), data_(static_cast<std::byte*>(data)), capacity_bytes_(bytes) {}
  ResidentMemory(const ResidentMemory&) = delete;
  ~ResidentMemory();

  GpuDevice* device() const { return device_; }  // null on the host
  std::byte* data() const { return data_; }
  // More than the tensor needs, if rows are appended to it.
  int64_t capacity_bytes() const { return capacity_bytes_; }

  // For an update in place that did not run to its end.
  void MarkLost() { lost_ = true; }
  bool lost() const { return lost_ || (device_ != nullptr && !device_->health().ok()); }

  // These fail only if a GPU does. `source` is on the same device as this.
  absl::Status Write(int64_t offset_bytes, std::span<const std::byte> bytes);
  absl::Status CopyFrom(const ResidentMemory& source, int64_t bytes);

  // A snapshot is the first bytes as they are now, to be read once, in order, while requests go on.
  // It costs nothing unless an update in place comes before it has been read.
  void BeginSnapshot(int64_t bytes);
  absl::Status ReadSnapshot(std::span<std::byte> next);
  void EndSnapshot();
  bool in_snapshot() const { return in_snapshot_; }

  // Comes before an update in place. Copies what is unread of a snapshot or, if `pool` has no room
  // for that, waits until it has been read or `check` fails.
  absl::Status PreserveSnapshot(BufferPool& pool, absl::FunctionRef<absl::Status()> check);

 private:
  absl::Status Read(int64_t offset_bytes, std::span<std::byte> bytes) const;

  Block block_;
  GpuDevice* const device_ = nullptr;
  std::byte* const data_;
  const int64_t capacity_bytes_;
  std::atomic<bool> lost_ = false;

  std::atomic<bool> in_snapshot_ = false;
  Mutex mutex_;
  CondVar snapshot_ended_;
  int64_t unread_begin_ TM_GUARDED_BY(mutex_) = 0;
  int64_t unread_end_ TM_GUARDED_BY(mutex_) = 0;
  Block preserved_ TM_GUARDED_BY(mutex_);  // if set, the snapshot's last bytes
};

}  // namespace tensormill
