#include "kernels/gpu/stream.h"

#include <vector>

#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {

Stream::~Stream() {
  std::vector<vendor::Event> events(marks_.begin(), marks_.end());
  events.insert(events.end(), slot_events_.begin(), slot_events_.end());
  events.push_back(drained_);
  std::erase(events, nullptr);
  health_.CallBlocking([events, handle = handle_, pinned = pinned_, record = sink_.record] {
    for (const vendor::Event event : events) vendor::DestroyEvent(event);
    if (handle != nullptr) vendor::DestroyStream(handle);
    if (pinned != nullptr) vendor::FreePinned(pinned);
    if (record != nullptr) vendor::FreeDevice(record);
  });
}

vendor::Status Stream::Open() {
  TM_GPU_TRY(vendor::CreateStream(handle_));
  for (vendor::Event& event : marks_) TM_GPU_TRY(vendor::CreateEvent(true, event));
  for (vendor::Event& event : slot_events_) TM_GPU_TRY(vendor::CreateEvent(false, event));
  TM_GPU_TRY(vendor::CreateEvent(false, drained_));

  void* on_device = nullptr;
  TM_GPU_TRY(vendor::AllocatePinned(kPinnedBytes, pinned_, on_device));
  staging_.emplace(health_, handle_, static_cast<char*>(pinned_), slot_events_);
  constexpr int64_t kStagingWords = Staging::kBytes / sizeof(uint32_t);
  raised_ = static_cast<uint32_t*>(pinned_) + kStagingWords;
  *raised_ = 0;
  sink_.raised = static_cast<uint32_t*>(on_device) + kStagingWords;

  void* record = nullptr;
  TM_GPU_TRY(vendor::AllocateDevice(sizeof(BadIndexRecord), record));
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

vendor::Status Stream::Record(Mark mark) { return vendor::Record(handle_, marks_[mark]); }

vendor::Status Stream::SecondsBetween(Mark first, Mark second, double& seconds) const {
  return vendor::SecondsBetween(marks_[first], marks_[second], seconds);
}

vendor::Status Stream::Drain() {
  const vendor::Status status = vendor::Record(handle_, drained_);
  if (status.ok()) return health_.Await(drained_);
  health_.Lose(status.text);
  return status;
}

vendor::Status Stream::TakeBadIndex(BadIndexRecord& record) {
  staging().Reset();
  TM_GPU_TRY(staging().Download(&record, sink_.record, sizeof(record)));
  TM_GPU_TRY(vendor::Fill(handle_, sink_.record, 0, sizeof(record)));
  TM_GPU_TRY(Drain());
  staging().Deliver();
  *raised_ = 0;
  return {};
}

}  // namespace tensormill::gpu
