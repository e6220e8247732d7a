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

  // For a segment that the server may still write. The mapping keeps its address and contents, but
  // becomes this process's own. It does nothing to one that is shared_by_fork().
  void Detach();
  bool detached() const { return detached_; }

  // A result is not a shared array, so a child of fork() gets a copy of it.
  void set_holds_result(bool holds) { holds_result_ = holds; }
  bool holds_result() const { return holds_result_; }
  // Whether it is a shared array that another process has too, and counts on seeing changes in.
  bool shared_by_fork() const { return forked_ && !holds_result_; }
  // Whether it came to this process through fork().
  bool inherited() const;

 private:
  struct Registry;

  explicit Segment(int64_t bytes);

  static Registry& TheRegistry();
  static void BeforeFork();
  static void AfterFork(bool in_child);

  const int creator_pid_;
  const std::string name_;
  const int64_t bytes_;
  std::byte* data_ = nullptr;
  std::atomic<bool> linked_ = false;
  std::atomic<bool> detached_ = false;
  std::atomic<bool> holds_result_ = false;
  std::atomic<bool> forked_ = false;
  void* copy_for_child_ = nullptr;  // while fork() holds the registry's mutex
};

// Whether /dev/shm can give `bytes` and keep 1 GiB free for other programs, or half if that is
// less. Only a caller's own wish for a shared array may take more.
bool HasSpareRoom(int64_t bytes);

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
  std::shared_ptr<Segment> Create(int64_t bytes) const;
  void Return(std::shared_ptr<Segment> segment);

  const uint32_t mode_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Segment>> idle_;  // longest unused first
  int64_t idle_bytes_ = 0;
  size_t lent_count_ = 0;
  int64_t lent_bytes_ = 0;
};

}  // namespace tensormill::client::internal
