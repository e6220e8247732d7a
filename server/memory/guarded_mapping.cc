#include "server/memory/guarded_mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace tensormill {

struct GuardedMapping::Slot {
  std::atomic<bool> taken;
  std::atomic<bool> poisoned;
  std::atomic<int64_t> bytes;
  std::atomic<std::byte*> data;  // set last and cleared first
};

namespace {

std::array<GuardedMapping::Slot, GuardedMapping::kMaxCount> slots;
struct sigaction earlier_action;

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  const bool is_fault = info->si_code > 0;  // and not sent by a process
  for (GuardedMapping::Slot& slot : slots) {
    std::byte* data = slot.data;
    const int64_t bytes = slot.bytes;
    // The second look at `data` rules out a slot that was reused between the two loads.
    if (!is_fault || data == nullptr || address < data || address >= data + bytes ||
        slot.data != data) {
      continue;
    }
    slot.poisoned = true;
    if (mmap(data, bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
      break;
    }
    errno = saved_errno;
    return;
  }
  sigaction(signal, &earlier_action, nullptr);
  raise(signal);
}

void InstallHandler() {
  struct sigaction action {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_action);
}

// A file's huge pages are mapped as such only at an address that is aligned to them, which the
// kernel does not pick by itself.
void* MapAligned(size_t bytes, int protection, int flags, int file) {
  constexpr size_t kHugePageBytes = 2 << 20;
  if (bytes < kHugePageBytes) return mmap(nullptr, bytes, protection, flags, file, 0);
  const size_t reserved_bytes = bytes + 2 * kHugePageBytes;
  auto* reserved = static_cast<char*>(
      mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (reserved == MAP_FAILED) return MAP_FAILED;
  char* const begin =
      reserved + kHugePageBytes - reinterpret_cast<uintptr_t>(reserved) % kHugePageBytes;
  if (mmap(begin, bytes, protection, flags | MAP_FIXED, file, 0) == MAP_FAILED) {
    munmap(reserved, reserved_bytes);
    return MAP_FAILED;
  }
  const size_t page_bytes = getpagesize();
  char* const end = begin + (bytes + page_bytes - 1) / page_bytes * page_bytes;
  munmap(reserved, begin - reserved);
  munmap(end, reserved + reserved_bytes - end);
  return begin;
}

void Release(GuardedMapping::Slot* slot) {
  if (std::byte* data = slot->data.exchange(nullptr)) munmap(data, slot->bytes);
  slot->taken = false;
}

}  // namespace

absl::StatusOr<GuardedMapping> GuardedMapping::Map(int file, int64_t bytes, Options options) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);

  for (Slot& free_slot : slots) {
    if (free_slot.taken.exchange(true)) continue;
    OwnedSlot slot(&free_slot, Release);
    void* data = MapAligned(bytes, PROT_READ | (options.writable ? PROT_WRITE : 0),
                            MAP_SHARED | (options.populate ? MAP_POPULATE : 0), file);
    if (data == MAP_FAILED) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its ", bytes, " bytes cannot be mapped: ", std::strerror(errno)));
    }
    slot->poisoned = false;
    slot->bytes = bytes;
    slot->data = static_cast<std::byte*>(data);
    return GuardedMapping(std::move(slot));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("requests are using ", kMaxCount, " segments, which is the limit"));
}

std::byte* GuardedMapping::data() const { return slot_->data; }
int64_t GuardedMapping::bytes() const { return slot_->bytes; }
bool GuardedMapping::poisoned() const { return slot_->poisoned; }

}  // namespace tensormill
