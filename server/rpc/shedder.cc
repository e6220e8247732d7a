#include "server/rpc/shedder.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "absl/strings/str_cat.h"
#include "server/rpc/call.h"
#include "spdlog/spdlog.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/allocator_interface.h>
#endif

namespace tensormill::rpc {
namespace {

// More than gRPC takes in from all callers together.
constexpr double kBytesPerSecond = 8e9;

int64_t HeapBytes() {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

}  // namespace

Shedder::Shedder(Transport& transport, Options options)
    : transport_(transport),
      options_(options),
      thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

void Shedder::Watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  int64_t other_bytes = HeapBytes();  // what the heap holds for anything else
  while (!stop.stop_requested()) {
    const int64_t heap_bytes = HeapBytes();
    const int64_t grown_bytes = heap_bytes - other_bytes;
    if (grown_bytes < 0 || (grown_bytes > options_.budget_bytes / 8 && !Shed(grown_bytes))) {
      other_bytes = heap_bytes;
    }
    const auto room_bytes = static_cast<double>(options_.grpc_quota_bytes - grown_bytes);
    const std::chrono::duration<double> pause(std::clamp(room_bytes / kBytesPerSecond, 0.01, 1.0));
    stopped.wait_for(lock, stop, pause, [] { return false; });
  }
}

bool Shedder::Shed(int64_t arriving_bytes) {
  struct Reader {
    std::shared_ptr<Call> call;
    Clock::time_point since;
  };
  std::vector<Reader> readers;
  transport_.ForEachCall([&](Call& call) {
    if (const auto since = call.awaits_bulk_since()) {
      readers.push_back({call.shared_from_this(), *since});
    }
  });
  if (arriving_bytes <= options_.budget_bytes || readers.size() < 2) return !readers.empty();

  // Those that may have stalled go first, and then the latest, so that the others get to finish.
  const Clock::time_point long_ago = Clock::now() - kStalled;
  std::ranges::sort(readers, std::greater(), [long_ago](const Reader& reader) {
    return std::pair(reader.since < long_ago, reader.since);
  });
  const absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("the server is overloaded: messages that are still arriving take over ",
                   options_.budget_bytes >> 20, " MiB, their share of the memory limit"));
  readers.resize(readers.size() / 2);
  for (const Reader& reader : readers) reader.call->Shed(status);
  spdlog::debug("{} calls are refused, since {} MiB are arriving", readers.size(),
                arriving_bytes >> 20);
  return true;
}

}  // namespace tensormill::rpc
