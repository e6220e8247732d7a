#include "tests/kernels/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "kernels/core/status_macros.h"
#include "kernels/plan/program.h"

namespace tensormill::conformance {
namespace {

constexpr int64_t kGuardBytes = 512;
// Large in every type, so that it shows in a result that takes it in.
constexpr std::byte kGuard{0x7B};

// A GPU has no other way in or out than a job.
absl::Status Transfer(GpuDevice& gpu, int64_t bytes, void* from, void* to, bool upload) {
  const std::array inputs = {ProgramInput{.type = {DType::kUInt8, {bytes}}}};
  TM_ASSIGN_OR_RETURN(Program program, Compile(inputs, {}, {}));
  Buffer& source = program.buffers[0];
  Buffer& target = program.buffers[program.outputs[0].buffer];
  source.data = from;
  target.data = to;
  (upload ? target : source).memory = Memory::kDevice;
  const char* kernel_name = nullptr;
  const JobReport report = gpu.Run(program.MakeJob(&kernel_name));
  if (report.outcome == Outcome::kDone) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("a plain copy failed: ", report.message));
}

}  // namespace

absl::Status GuardedBuffer::Reserve(int64_t bytes) {
  if (bytes <= std::ssize(pages_)) return absl::OkStatus();
  Release();
  const int64_t page = getpagesize();
  const int64_t size = (bytes + std::min<int64_t>(bytes, 1 << 24) + page) / page * page;
  void* mapped = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return absl::InternalError("mmap failed");
  pages_ = {static_cast<std::byte*>(mapped) + page, static_cast<size_t>(size)};
  if (mprotect(pages_.data(), size, PROT_READ | PROT_WRITE) != 0) {
    return absl::InternalError("mprotect failed");
  }
  if (memory_ == Memory::kRegisteredHost) {
    TM_RETURN_IF_ERROR(gpu_->Register(pages_.data(), size, /*read_only=*/false));
    registered_ = true;
  } else if (memory_ == Memory::kDevice) {
    TM_ASSIGN_OR_RETURN(device_, gpu_->Allocate(size));
  }
  return absl::OkStatus();
}

void GuardedBuffer::Release() {
  if (registered_) gpu_->Unregister(pages_.data());
  if (device_ != nullptr) gpu_->Free(device_);
  if (!pages_.empty()) munmap(pages_.data() - getpagesize(), pages_.size() + 2 * getpagesize());
  registered_ = false;
  device_ = nullptr;
  pages_ = {};
}

absl::Status GuardedBuffer::Place(int64_t bytes, int alignment, reference::Random& random) {
  TM_RETURN_IF_ERROR(Reserve(bytes + 3 * kGuardBytes));
  const int64_t room = std::ssize(pages_);
  const int64_t askew = kGuardBytes + random.Between(0, 255);
  const int64_t start =
      random.Pick({int64_t{0}, kGuardBytes, askew, room - bytes}) / alignment * alignment;
  const int64_t first = std::max<int64_t>(start - kGuardBytes, 0);
  window_ = pages_.subspan(first, std::min(start + bytes + kGuardBytes, room) - first);
  contents_ = pages_.subspan(start, bytes);
  std::fill(window_.data(), contents_.data(), kGuard);
  std::fill(contents_.data() + bytes, window_.data() + window_.size(), kGuard);
  return absl::OkStatus();
}

std::byte* GuardedBuffer::OnDevice(const std::byte* host) const {
  return static_cast<std::byte*>(device_) + (host - pages_.data());
}

absl::Status GuardedBuffer::Lend(Buffer& buffer) {
  buffer.memory = memory_;
  buffer.data = contents_.data();
  if (memory_ != Memory::kDevice) return absl::OkStatus();
  buffer.data = OnDevice(contents_.data());
  return Transfer(*gpu_, std::ssize(window_), window_.data(), OnDevice(window_.data()), true);
}

absl::Status GuardedBuffer::TakeBack() {
  if (memory_ == Memory::kDevice) {
    TM_RETURN_IF_ERROR(
        Transfer(*gpu_, std::ssize(window_), OnDevice(window_.data()), window_.data(), false));
  }
  const int64_t before = contents_.data() - window_.data();
  for (const auto guard : {window_.first(before), window_.subspan(before + contents_.size())}) {
    const auto changed = std::ranges::find_if(guard, [](std::byte b) { return b != kGuard; });
    if (changed == guard.end()) continue;
    return absl::InternalError(absl::StrCat("byte ", &*changed - contents_.data(),
                                            " was written, outside its ", contents_.size()));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::conformance
