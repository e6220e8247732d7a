// Tensors that stay in the server between requests. Callers order their use of a name with
// NameLocks; the store only keeps the books.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"
#include "kernels/core/tensor.h"
#include "server/memory/buffer_pool.h"

namespace tensormill {

// A resident tensor's bytes, on the host or on one GPU.
class ResidentMemory {
 public:
  explicit ResidentMemory(Block block) : block_(std::move(block)), data_(block_.data()) {}
  // Takes over memory from device.Allocate.
  ResidentMemory(GpuDevice& device, void* data) : device_(&device), data_(data) {}
  ResidentMemory(const ResidentMemory&) = delete;
  ~ResidentMemory() {
    if (device_ != nullptr) device_->Free(data_);
  }

  GpuDevice* device() const { return device_; }  // null on the host
  void* data() const { return data_; }

  // For an update in place that did not run to its end.
  void MarkLost() { lost_ = true; }
  bool lost() const { return lost_ || (device_ != nullptr && !device_->health().ok()); }

 private:
  Block block_;
  GpuDevice* device_ = nullptr;
  void* data_;
  std::atomic<bool> lost_ = false;
};

struct ResidentInfo {
  std::string name;
  TensorType type;
  uint64_t version = 0;
  std::string device;
  double ttl_seconds = 0;  // 0 is forever
};

struct Resident {
  ResidentInfo info;
  std::shared_ptr<ResidentMemory> memory;  // while a copy of this is held, it does not expire
};

// Thread-safe.
class ResidentStore {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr size_t kMaxCount = 65536;

  // Room under the quota, held until it is dropped.
  using Reservation = std::shared_ptr<void>;

  explicit ResidentStore(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Counts as a use.
  std::optional<Resident> Find(const std::string& name, Time now);
  // For a tensor of `bytes` to take `name`'s place.
  absl::StatusOr<Reservation> Reserve(const std::string& name, int64_t bytes, Time now);
  void Put(Resident resident, Time now);
  void Erase(const std::string& name);

  // 0 if it does not exist.
  int64_t BytesOf(const std::string& name) const;
  // Sorted by name.
  std::vector<ResidentInfo> List(const std::string& prefix, Time now) const;
  // Frees the tensors whose time is up. They are out of sight already.
  void Expire(Time now);

  int64_t limit_bytes() const { return limit_bytes_; }
  int64_t bytes() const;
  int64_t host_bytes() const;
  size_t count() const;

 private:
  struct Entry {
    Resident resident;
    Time last_use;

    bool Expired(Time now) const;
  };
  using Entries = std::map<std::string, Entry>;

  // These three need mutex_.
  void Count(const Resident& resident, int sign);
  Entries::iterator Remove(Entries::iterator entry);
  void RemoveExpired(Time now);

  const int64_t limit_bytes_;
  mutable std::mutex mutex_;
  Entries entries_;             // guarded by mutex_
  int64_t bytes_ = 0;           // guarded by mutex_
  int64_t host_bytes_ = 0;      // guarded by mutex_
  int64_t reserved_bytes_ = 0;  // guarded by mutex_
};

}  // namespace tensormill
