// POSIX shared memory that this process made.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensormill::client::internal {

// A mapped segment named "tensormill-cpp-<pid>-<random>". It is unlinked on destruction or at exit.
// Those of a process that was killed are unlinked by the next process that makes one.
class Segment {
 public:
  // Reserves every page now, so a full /dev/shm is an error here and never a SIGBUS later.
  static absl::StatusOr<std::shared_ptr<Segment>> Create(int64_t bytes, uint32_t mode);
  // The segment that holds all of [begin, begin + bytes), or null. Going by address lets a view
  // pass by reference whoever made it, an image library's matrix header for one.
  static std::shared_ptr<Segment> Holding(const void* begin, int64_t bytes);
  // For a process that is about to end. Create fails from then on.
  static void UnlinkAll();

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  const std::string& name() const { return name_; }
  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

  // Takes the name away. The mapping stays.
  void Unlink();
  bool linked() const { return linked_; }

 private:
  explicit Segment(int64_t bytes);

  const int creator_pid_;
  const std::string name_;
  const int64_t bytes_;
  std::byte* data_ = nullptr;
  std::atomic<bool> linked_ = false;
};

// Segments that carry ordinary arrays. They are reused, because making one and having the server
// map it costs several times more than filling it. Thread-safe.
class StagingPool : public std::enable_shared_from_this<StagingPool> {
 public:
  explicit StagingPool(uint32_t mode) : mode_(mode) {}

  // A segment of at least `bytes`, or null if there is no room. Dropping it puts it back in the
  // pool, unless it was unlinked. It may outlive the pool.
  std::shared_ptr<Segment> Borrow(int64_t bytes);
  // Whether so much is on loan that a result should be copied out instead of keeping its segment.
  bool Crowded() const;
  void DropIdle();

 private:
  std::shared_ptr<Segment> TakeIdle(int64_t bytes);
  void Return(std::shared_ptr<Segment> segment);

  const uint32_t mode_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Segment>> idle_;  // longest unused first
  int64_t idle_bytes_ = 0;
  size_t lent_count_ = 0;
  int64_t lent_bytes_ = 0;
};

}  // namespace tensormill::client::internal
