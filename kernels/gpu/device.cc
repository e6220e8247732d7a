#include "kernels/gpu/device.h"

#include <cstdlib>
#include <utility>

#include "kernels/gpu/run_job.h"

namespace tensormill::gpu {
namespace {

// A piece costs the host about ten calls, which must take less time than its transfers.
constexpr int64_t kPieceBytes = 4 << 20;

int64_t PieceBytes() {
  const char* text = std::getenv("TENSORMILL_GPU_PIECE_BYTES");
  const int64_t bytes = text == nullptr ? 0 : std::strtoll(text, nullptr, 10);
  return bytes > 0 ? bytes : kPieceBytes;
}

}  // namespace

Device::Device(int ordinal, const DeviceOptions& options, vendor::Properties properties)
    : ordinal_(ordinal),
      properties_(std::move(properties)),
      piece_bytes_(PieceBytes()),
      max_spinning_jobs_(options.spinning_jobs),
      health_(ordinal, options.hang_seconds),
      memory_(health_, {.idle_limit_bytes = properties_.memory_bytes / 4,
                        .exact_sizes = std::getenv("TENSORMILL_GPU_EXACT_SIZES") != nullptr}) {}

std::unique_ptr<Device> Device::Open(int ordinal, const DeviceOptions& options,
                                     std::string& error) {
  vendor::Properties properties;
  vendor::Status status = vendor::Describe(ordinal, properties);
  if (!status.ok()) {
    error = status.text;
    return nullptr;
  }
  auto device = std::make_unique<Device>(ordinal, options, properties);
  const auto refuse = [&](const char* what) {
    error = properties.description + what +
            (device->health_.lost() ? device->health_.cause() : status.text);
    return nullptr;
  };
  status = device->Enter();
  for (int i = 0; status.ok() && i < options.streams; ++i) {
    Stream& stream = *device->streams_.emplace_back(std::make_unique<Stream>(device->health_));
    device->ReturnStream(stream);
    status = stream.Open();
  }
  if (!status.ok()) return refuse(" cannot be set up: ");
  status = device->streams_.front()->Probe();
  if (status.ok()) return device;
  refuse(" cannot run a test kernel: ");
  error += "; " + properties.advice;
  return nullptr;
}

vendor::Status Device::Enter() {
  if (!health_.lost()) {
    const vendor::Status status = vendor::UseDevice(ordinal_);
    if (status.ok()) return status;
    health_.Lose(status.text);
  }
  return {vendor::Status::kFailed, "the device has left service"};
}

// When the device is lost, running jobs end and return their streams, which wakes the others.
Stream& Device::TakeStream() {
  const MutexLock lock(mutex_);
  while (idle_streams_.empty()) stream_returned_.Wait(mutex_);
  Stream& stream = *idle_streams_.back();
  idle_streams_.pop_back();
  const int64_t running_jobs = std::ssize(streams_) - std::ssize(idle_streams_);
  stream.waiter().BeginJob(running_jobs <= max_spinning_jobs_);
  return stream;
}

void Device::ReturnStream(Stream& stream) {
  const MutexLock lock(mutex_);
  idle_streams_.push_back(&stream);
  stream_returned_.NotifyOne();
}

JobReport Device::Run(const Job& job) {
  Stream& stream = TakeStream();
  const JobReport report =
      Enter().ok()
          ? RunJob(job, {stream, memory_, health_, properties_.multiprocessors, piece_bytes_})
          : LostReport(health_);
  ReturnStream(stream);
  return report;
}

vendor::Status Device::Allocate(int64_t bytes, void*& data) {
  TM_GPU_TRY(Enter());
  return memory_.Allocate(bytes, data);
}

vendor::Status Device::Register(void* data, int64_t bytes, bool read_only) {
  TM_GPU_TRY(Enter());
  return vendor::RegisterHost(data, bytes, read_only);
}

void Device::Unregister(void* data) {
  health_.CallBlocking([data] { vendor::UnregisterHost(data); });
}

DeviceUsage Device::usage() const {
  const MutexLock lock(mutex_);
  return {.streams_busy = static_cast<int>(streams_.size() - idle_streams_.size()),
          .device_bytes = memory_.held_bytes(),
          .pinned_bytes = std::ssize(streams_) * Stream::kPinnedBytes};
}

}  // namespace tensormill::gpu
