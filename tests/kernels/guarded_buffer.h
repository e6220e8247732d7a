// Memory for one of a job's buffers, laid out so that straying from it shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/core/backend.h"
#include "tests/reference/cases/random.h"

namespace tensormill::conformance {

// A stray write changes guard bytes. A stray read faults, where the buffer lies against a page that
// cannot be touched, as a view at either end of a client's segment does.
class GuardedBuffer {
 public:
  // `gpu` may be null for Memory::kHost.
  GuardedBuffer(Memory memory, GpuDevice* gpu) : memory_(memory), gpu_(gpu) {}
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { Release(); }

  // Chooses a place that is aligned to `alignment`, and often no further.
  absl::Status Place(int64_t bytes, int alignment, reference::Random& random);
  // For device memory, a copy on the host.
  std::span<std::byte> contents() const { return contents_; }

  // Makes `contents` what the job sees, and points `buffer` at it.
  absl::Status Lend(Buffer& buffer);
  // Makes `contents` what the job left, and checks the guard bytes.
  absl::Status TakeBack();

 private:
  absl::Status Reserve(int64_t bytes);
  void Release();
  std::byte* OnDevice(const std::byte* host) const;

  Memory memory_;
  GpuDevice* gpu_;
  std::span<std::byte> pages_;   // between two that cannot be touched
  std::span<std::byte> window_;  // the contents with their guard bytes
  std::span<std::byte> contents_;
  bool registered_ = false;
  void* device_ = nullptr;  // as large as `pages_`
};

}  // namespace tensormill::conformance
