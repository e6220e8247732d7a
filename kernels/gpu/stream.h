// One stream, with all that a job needs besides device memory for its tensors. That includes two
// more of the runtime's streams, for the transfers of a job in pieces.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/gpu/constant_cache.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/health.h"
#include "kernels/gpu/pieces.h"
#include "kernels/gpu/staging.h"
#include "kernels/gpu/waiter.h"

namespace tensormill::gpu {

// Used by one thread at a time, which has chosen the device.
class Stream {
 public:
  // Points in a job, which time its stages and order its pieces.
  struct Marks {
    vendor::Event started;
    vendor::Event uploaded;  // the latest piece; not timed
    std::array<vendor::Event, Pieces::kMaxCount> computing;
    std::array<vendor::Event, Pieces::kMaxCount> computed;
    vendor::Event downloaded;
  };

  static constexpr int64_t kPinnedBytes = Staging::kBytes + sizeof(uint32_t);

  explicit Stream(Health& health) : health_(health), waiter_(health) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Leaves a lost device's resources as they are, since queued work may still use them.
  ~Stream();

  vendor::Status Open();
  // Runs a kernel that writes to pinned memory, and checks that it did.
  vendor::Status Probe();

  vendor::Stream handle() const { return handle_; }
  vendor::Stream uploads() const { return uploads_; }
  vendor::Stream downloads() const { return downloads_; }
  const Marks& marks() const { return marks_; }
  ConstantCache& constants() { return constants_; }
  Waiter& waiter() { return waiter_; }
  Staging& staging() { return *staging_; }  // NOLINT(bugprone-unchecked-optional-access)

  // Waits for all that is queued on one of the three. It fails only if the device is lost.
  vendor::Status Drain(vendor::Stream stream);
  vendor::Status Drain() { return Drain(handle_); }

  // Where kernels report a bad index. The next two need an idle stream.
  const BadIndexSink& bad_index_sink() const { return sink_; }
  bool met_bad_index() const { return *raised_ != 0; }
  // Also clears the record for the next job.
  vendor::Status TakeBadIndex(BadIndexRecord& record);

 private:
  vendor::Status CreateEvent(bool timed, vendor::Event& event);

  Health& health_;
  Waiter waiter_;
  vendor::Stream handle_ = nullptr;
  vendor::Stream uploads_ = nullptr;
  vendor::Stream downloads_ = nullptr;
  std::vector<vendor::Event> events_;  // all of them
  Marks marks_{};
  vendor::Event drained_ = nullptr;
  void* pinned_ = nullptr;
  volatile uint32_t* raised_ = nullptr;  // the host's address of sink_.raised
  BadIndexSink sink_{};                  // its record starts the stream's device memory
  ConstantCache constants_;
  std::optional<Staging> staging_;
};

}  // namespace tensormill::gpu
