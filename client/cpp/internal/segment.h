// Memory that this process shares with servers.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/cpp/internal/fork.h"

namespace tensormill::client::internal {

// A mapped, sealed memfd. It has no name, so it ends with the last process that holds it.
class Segment : public std::enable_shared_from_this<Segment> {
 public:
  class Watcher {
   public:
    virtual ~Watcher() = default;
    // Runs on the thread that dropped a segment, with no lock held.
    virtual void SegmentDropped() = 0;
  };

  static absl::StatusOr<std::shared_ptr<Segment>> Create(int64_t bytes);
  // Whether one that was made now would be usable. Asking costs far less than making one.
  static bool HasDescriptorToSpare();
  // The usable segment that holds all of [begin, begin + bytes), or null. Going by address lets a
  // view pass by reference whoever made it, an image library's matrix header for one.
  static std::shared_ptr<Segment> Holding(const void* begin, int64_t bytes);
  static void Watch(std::weak_ptr<Watcher> watcher);
  // How many segments this process has dropped. It rises before the watchers are told.
  static uint64_t drops();

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  // Unlike an address, it never repeats.
  uint64_t id() const { return id_; }
  int descriptor() const { return descriptor_; }
  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

  // Whether requests may refer to it. It is not usable from the start if its descriptor would have
  // left the process short of them.
  bool usable() const { return usable_; }
  void Retire() { usable_ = false; }

  // Retires a segment that a server may still write. The mapping keeps its address and contents,
  // but becomes this process's own. It does nothing to one that is shared_by_fork().
  void MakePrivate();
  bool is_private() const { return private_; }

  // A result is not a shared array, so a child of fork() gets a copy of it.
  void set_holds_result(bool holds) { holds_result_ = holds; }
  bool holds_result() const { return holds_result_; }
  // Whether it is a shared array that another process has too, and counts on seeing changes in.
  bool shared_by_fork() const { return forked_ && !holds_result_; }
  bool inherited() const { return origin_.inherited(); }

 private:
  struct Registry;

  Segment(int descriptor, std::byte* data, int64_t bytes);

  static Registry& TheRegistry();
  static void BeforeFork();
  static void AfterFork(bool in_child);

  const Origin origin_;
  const uint64_t id_;
  const int descriptor_;  // -1 if it was not kept
  std::byte* const data_;
  const int64_t bytes_;
  std::atomic<bool> usable_;
  std::atomic<bool> private_ = false;
  std::atomic<bool> holds_result_ = false;
  std::atomic<bool> forked_ = false;
  void* copy_for_child_ = nullptr;  // while fork() holds the registry's mutex
};

}  // namespace tensormill::client::internal
