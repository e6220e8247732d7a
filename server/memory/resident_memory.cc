#include "server/memory/resident_memory.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/strided_copy.h"

namespace tensormill {
namespace {

// A GPU stages host memory in memory of its own, of which this is all that a copy takes.
constexpr int64_t kMaxTransferBytes = 16 << 20;

struct Location {
  const std::byte* data;
  Memory memory;
};

absl::Status CopyBytes(GpuDevice* device, Location from, Location to, int64_t bytes) {
  if (device == nullptr) {
    if (bytes > 0) std::memcpy(const_cast<std::byte*>(to.data), from.data, bytes);
    return absl::OkStatus();
  }
  for (int64_t done = 0; done < bytes; done += kMaxTransferBytes) {
    const int64_t piece = std::min(kMaxTransferBytes, bytes - done);
    const Kernel copy = PlanStridedCopy({DType::kUInt8, {piece}}, {1});
    const Buffer buffers[] = {
        {const_cast<std::byte*>(from.data) + done, piece, from.memory, BufferUse::kInput},
        {const_cast<std::byte*>(to.data) + done, piece, to.memory, BufferUse::kOutput}};
    const char* name = nullptr;
    const JobReport report = device->Run({.kernels = &copy,
                                          .kernel_count = 1,
                                          .buffers = buffers,
                                          .buffer_count = 2,
                                          .kernel_names = &name,
                                          .commit_kernel = 1});
    if (report.outcome == Outcome::kDone) continue;
    return absl::UnavailableError(
        absl::StrCat(device->name(), " failed to copy a resident tensor: ", report.message));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<ResidentMemory>> ResidentMemory::Allocate(int64_t bytes,
                                                                         GpuDevice* device,
                                                                         BufferPool& pool) {
  if (device == nullptr) {
    TM_ASSIGN_OR_RETURN(Block block, pool.Take(bytes));
    return std::make_shared<ResidentMemory>(std::move(block));
  }
  TM_ASSIGN_OR_RETURN(void* data, device->Allocate(std::max<int64_t>(bytes, 1)));
  return std::make_shared<ResidentMemory>(*device, data, bytes);
}

ResidentMemory::~ResidentMemory() {
  if (device_ != nullptr) device_->Free(data_);
}

absl::Status ResidentMemory::Read(int64_t offset_bytes, std::span<std::byte> bytes) const {
  return CopyBytes(device_, {data_ + offset_bytes, Memory::kDevice}, {bytes.data(), Memory::kHost},
                   std::ssize(bytes));
}

absl::Status ResidentMemory::Write(int64_t offset_bytes, std::span<const std::byte> bytes) {
  return CopyBytes(device_, {bytes.data(), Memory::kHost}, {data_ + offset_bytes, Memory::kDevice},
                   std::ssize(bytes));
}

absl::Status ResidentMemory::CopyFrom(const ResidentMemory& source, int64_t bytes) {
  return CopyBytes(device_, {source.data_, Memory::kDevice}, {data_, Memory::kDevice}, bytes);
}

void ResidentMemory::BeginSnapshot(int64_t bytes) {
  const MutexLock lock(mutex_);
  in_snapshot_ = true;
  unread_begin_ = 0;
  unread_end_ = bytes;
}

absl::Status ResidentMemory::ReadSnapshot(std::span<std::byte> next) {
  const MutexLock lock(mutex_);
  const int64_t begin = unread_begin_;
  unread_begin_ += std::ssize(next);
  if (preserved_.data() == nullptr) return Read(begin, next);
  std::memcpy(next.data(), preserved_.data() + preserved_.bytes() - (unread_end_ - begin),
              next.size());
  return absl::OkStatus();
}

void ResidentMemory::EndSnapshot() {
  const MutexLock lock(mutex_);
  in_snapshot_ = false;
  unread_begin_ = unread_end_;
  preserved_ = {};
  snapshot_ended_.NotifyAll();
}

absl::Status ResidentMemory::PreserveSnapshot(BufferPool& pool,
                                              absl::FunctionRef<absl::Status()> check) {
  const MutexLock lock(mutex_);
  while (unread_begin_ < unread_end_ && preserved_.data() == nullptr) {
    if (absl::StatusOr<Block> copy = pool.Take(unread_end_ - unread_begin_); copy.ok()) {
      TM_RETURN_IF_ERROR(Read(unread_begin_, {copy->data(), static_cast<size_t>(copy->bytes())}));
      preserved_ = *std::move(copy);
    } else {
      snapshot_ended_.WaitUntil(mutex_,
                                std::chrono::steady_clock::now() + std::chrono::milliseconds(20));
      TM_RETURN_IF_ERROR(check());
    }
  }
  return absl::OkStatus();
}

}  // namespace tensormill
