// One stream, with all that a job needs besides device memory for its tensors.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/health.h"
#include "kernels/gpu/staging.h"

namespace tensormill::gpu {

// Used by one thread at a time, which has chosen the device.
class Stream {
 public:
  // Points in a job, which time its stages.
  enum Mark : uint8_t { kStarted, kUploaded, kComputed, kDownloaded, kMarkCount };

  static constexpr int64_t kPinnedBytes = Staging::kBytes + sizeof(uint32_t);

  explicit Stream(Health& health) : health_(health) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Leaves a lost device's resources as they are, since queued work may still use them.
  ~Stream();

  vendor::Status Open();
  // Runs a kernel that writes to pinned memory, and checks that it did.
  vendor::Status Probe();

  vendor::Stream handle() const { return handle_; }
  Staging& staging() { return *staging_; }  // NOLINT(bugprone-unchecked-optional-access)

  vendor::Status Record(Mark mark);
  vendor::Status Await(Mark mark) { return health_.Await(marks_[mark]); }
  vendor::Status SecondsBetween(Mark first, Mark second, double& seconds) const;
  // Waits for all that is queued. It fails only if the device is lost.
  vendor::Status Drain();

  // Where Locate kernels report. The next two need an idle stream.
  const BadIndexSink& bad_index_sink() const { return sink_; }
  bool met_bad_index() const { return *raised_ != 0; }
  // Also clears the record for the next job.
  vendor::Status TakeBadIndex(BadIndexRecord& record);

 private:
  Health& health_;
  vendor::Stream handle_ = nullptr;
  std::array<vendor::Event, kMarkCount> marks_{};
  std::array<vendor::Event, Staging::kSlots> slot_events_{};
  vendor::Event drained_ = nullptr;
  void* pinned_ = nullptr;
  volatile uint32_t* raised_ = nullptr;  // the host's address of sink_.raised
  BadIndexSink sink_{};
  std::optional<Staging> staging_;
};

}  // namespace tensormill::gpu
