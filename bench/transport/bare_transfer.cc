#include "bench/transport/bare_transfer.h"

#include <memory>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::bench {
namespace {

namespace vendor = gpu::vendor;

class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() {
    vendor::FreeDevice(device_);
    vendor::FreePinned(pinned_);
    if (done_ != nullptr) vendor::DestroyEvent(done_);
    if (stream_ != nullptr) vendor::DestroyStream(stream_);
  }

  vendor::Status Open(int64_t bytes) {
    void* on_device = nullptr;
    TM_GPU_TRY(vendor::UseDevice(0));
    TM_GPU_TRY(vendor::CreateStream(stream_));
    TM_GPU_TRY(vendor::CreateEvent(false, done_));
    TM_GPU_TRY(vendor::AllocateDevice(bytes, device_));
    return vendor::AllocatePinned(bytes, pinned_, on_device);
  }

  vendor::Status Move(int64_t bytes_up, int64_t bytes_down) {
    TM_GPU_TRY(vendor::Copy(stream_, vendor::Direction::kToDevice, device_, pinned_, bytes_up));
    TM_GPU_TRY(vendor::Copy(stream_, vendor::Direction::kToHost, pinned_, device_, bytes_down));
    TM_GPU_TRY(vendor::Record(stream_, done_));
    vendor::Status status{vendor::Status::kNotReady};
    while (status.code == vendor::Status::kNotReady) status = vendor::Query(done_);
    return status;
  }

 private:
  vendor::Stream stream_ = nullptr;
  vendor::Event done_ = nullptr;
  void* device_ = nullptr;
  void* pinned_ = nullptr;
};

}  // namespace

absl::StatusOr<Rival> BareTransfer(int64_t bytes_up, int64_t bytes_down) {
  const auto link = std::make_shared<Link>();
  if (const vendor::Status status = link->Open(bytes_up); !status.ok()) {
    return absl::UnavailableError(status.text);
  }
  return [=] {
    const vendor::Status status = link->Move(bytes_up, bytes_down);
    return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.text);
  };
}

}  // namespace tensormill::bench
