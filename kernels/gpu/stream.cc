#include "kernels/gpu/stream.h"

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

Stream::~Stream() {
  health_.CallBlocking([events = events_, streams = std::array{handle_, uploads_, downloads_},
                        pinned = pinned_, record = sink_.record] {
    for (const vendor::Event event : events) vendor::DestroyEvent(event);
    for (const vendor::Stream stream : streams) {
      if (stream != nullptr) vendor::DestroyStream(stream);
    }
    if (pinned != nullptr) vendor::FreePinned(pinned);
    if (record != nullptr) vendor::FreeDevice(record);
  });
}

vendor::Status Stream::CreateEvent(bool timed, vendor::Event& event) {
  TM_GPU_TRY(vendor::CreateEvent(timed, event));
  events_.push_back(event);
  return {};
}

vendor::Status Stream::Open() {
  for (vendor::Stream* stream : {&handle_, &uploads_, &downloads_}) {
    TM_GPU_TRY(vendor::CreateStream(*stream));
  }
  TM_GPU_TRY(CreateEvent(true, marks_.started));
  TM_GPU_TRY(CreateEvent(false, marks_.uploaded));
  for (vendor::Event& event : marks_.computing) TM_GPU_TRY(CreateEvent(true, event));
  for (vendor::Event& event : marks_.computed) TM_GPU_TRY(CreateEvent(true, event));
  TM_GPU_TRY(CreateEvent(true, marks_.downloaded));
  std::array<vendor::Event, Staging::kSlots> slot_events{};
  for (vendor::Event& event : slot_events) TM_GPU_TRY(CreateEvent(false, event));
  TM_GPU_TRY(CreateEvent(false, drained_));

  void* on_device = nullptr;
  TM_GPU_TRY(vendor::AllocatePinned(kPinnedBytes, pinned_, on_device));
  staging_.emplace(waiter_, static_cast<char*>(pinned_), slot_events);
  constexpr int64_t kStagingWords = Staging::kBytes / sizeof(uint32_t);
  raised_ = static_cast<uint32_t*>(pinned_) + kStagingWords;
  *raised_ = 0;
  sink_.raised = static_cast<uint32_t*>(on_device) + kStagingWords;

  void* record = nullptr;
  constexpr int64_t kRecordBytes = 256;  // which keeps what follows aligned
  TM_GPU_TRY(vendor::AllocateDevice(kRecordBytes + ConstantCache::kDeviceBytes, record));
  constants_.Open(static_cast<char*>(record) + kRecordBytes);
  sink_.record = static_cast<BadIndexRecord*>(record);
  TM_GPU_TRY(vendor::Fill(handle_, record, 0, sizeof(BadIndexRecord)));
  return Drain();
}

vendor::Status Stream::Probe() {
  TM_GPU_TRY(LaunchProbe(handle_, sink_.raised));
  TM_GPU_TRY(Drain());
  if (*raised_ == 0) return {vendor::Status::kFailed, "its result did not reach host memory"};
  *raised_ = 0;
  return {};
}

vendor::Status Stream::Drain(vendor::Stream stream) {
  const vendor::Status status = vendor::Record(stream, drained_);
  if (status.ok()) return waiter_.Await(drained_);
  health_.Lose(status.text);
  return status;
}

vendor::Status Stream::TakeBadIndex(BadIndexRecord& record) {
  staging().Reset();
  TM_GPU_TRY(staging().Download(handle_, &record, sink_.record, sizeof(record)));
  TM_GPU_TRY(vendor::Fill(handle_, sink_.record, 0, sizeof(record)));
  TM_GPU_TRY(Drain());
  staging().Deliver();
  *raised_ = 0;
  return {};
}

}  // namespace tensormill::gpu
