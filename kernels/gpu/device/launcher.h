// What an op's host code has to work with: a stream to launch on, and workspace.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/gpu/vendor/status.h"

namespace tensormill::gpu {

TM_PORTABLE constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The bits needed to tell `count` things apart.
constexpr int BitsFor(int64_t count) { return count <= 1 ? 0 : 64 - __builtin_clzll(count - 1); }

constexpr int64_t PowerOfTwoAtLeast(int64_t count) { return int64_t{1} << BitsFor(count); }

inline bool IsAligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// An op's host code runs twice, and must do the same both times: first as a rehearsal that queues
// nothing and adds up the workspace, and then for real.
class Launcher {
 public:
  // A rehearsal.
  Launcher(vendor::Stream stream, int multiprocessors)
      : stream_(stream), multiprocessors_(multiprocessors), rehearsal_(true) {}
  Launcher(vendor::Stream stream, int multiprocessors, char* workspace)
      : stream_(stream),
        multiprocessors_(multiprocessors),
        rehearsal_(false),
        workspace_(reinterpret_cast<uintptr_t>(workspace)) {}

  vendor::Stream stream() const { return stream_; }
  int multiprocessors() const { return multiprocessors_; }
  // The blocks that the device surely runs at once.
  int64_t resident_blocks() const { return int64_t{4} * multiprocessors_; }

  // Device memory with arbitrary bytes, until the op's last kernel ends.
  template <typename T>
  T* Take(int64_t count) {
    constexpr int64_t kAlignment = 256;
    const int64_t begin = DivideUp(taken_bytes_, kAlignment) * kAlignment;
    taken_bytes_ = begin + count * static_cast<int64_t>(sizeof(T));
    workspace_bytes_ = std::max(workspace_bytes_, taken_bytes_);
    return reinterpret_cast<T*>(workspace_ + begin);
  }
  // Says that no later kernel needs what was taken since taken_bytes() was `kept_bytes`.
  void ReuseWorkspace(int64_t kept_bytes = 0) { taken_bytes_ = kept_bytes; }
  int64_t taken_bytes() const { return taken_bytes_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Makes `call`, which queues work, unless this is a rehearsal or an earlier call failed.
  template <typename Call>
  void Queue(Call call) {
    if (!rehearsal_ && status_.ok()) status_ = call();
  }
  void Note(vendor::Status status) {
    if (status_.ok()) status_ = status;
  }
  vendor::Status status() const { return status_; }

 private:
  vendor::Stream stream_;
  int multiprocessors_;
  bool rehearsal_;
  uintptr_t workspace_ = 4096;  // a rehearsal's addresses are never used, but none is null
  int64_t taken_bytes_ = 0;
  int64_t workspace_bytes_ = 0;
  vendor::Status status_;
};

}  // namespace tensormill::gpu
