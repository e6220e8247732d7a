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
      options_(std::move(options)),
      thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

int64_t Shedder::UnexplainedBytes() const {
  constexpr int64_t kCallBytes = 24 << 10;  // what gRPC and the server keep for one
  return HeapBytes() - options_.settled_bytes() -
         kCallBytes * static_cast<int64_t>(transport_.call_count());
}

void Shedder::Watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  int64_t baseline_bytes = UnexplainedBytes();
  Clock::time_point window_start = Clock::now();
  int64_t least_in_window = baseline_bytes;
  while (!stop.stop_requested()) {
    const int64_t bytes = UnexplainedBytes();
    least_in_window = std::min(least_in_window, bytes);
    if (Clock::now() - window_start > kStalled) {
      if (!MayHoldLargeMessageSince(window_start)) baseline_bytes = least_in_window;
      window_start = Clock::now();
      least_in_window = bytes;
    }
    baseline_bytes = std::min(baseline_bytes, bytes);
    const int64_t arriving_bytes = bytes - baseline_bytes;
    if (arriving_bytes > options_.budget_bytes / 8) Shed(arriving_bytes);
    const auto room_bytes = static_cast<double>(options_.grpc_quota_bytes - arriving_bytes);
    const std::chrono::duration<double> pause(std::clamp(room_bytes / kBytesPerSecond, 0.01, 1.0));
    stopped.wait_for(lock, stop, pause, [] { return false; });
  }
}

bool Shedder::MayHoldLargeMessageSince(Clock::time_point then) const {
  bool may = false;
  transport_.ForEachCall([&](Call& call) {
    const std::optional<Clock::time_point> since = call.reading_since();
    may = may || (since && *since < then && (call.expects_large() || call.WasFlooded()));
  });
  return may;
}

void Shedder::Shed(int64_t arriving_bytes) {
  struct Reader {
    std::shared_ptr<Call> call;
    int rank;  // the lowest goes first
    Clock::duration order;
  };
  const Clock::time_point now = Clock::now();
  std::vector<Reader> readers;
  std::vector<Reader> quiet;
  transport_.ForEachCall([&](Call& call) {
    const std::optional<Clock::time_point> since = call.reading_since();
    if (!since) return;
    const Clock::duration age = now - *since;
    if (call.expects_large()) {
      // Those that may have stalled go first, and then the latest, so that the others get to
      // finish.
      readers.push_back({call.shared_from_this(), age > kStalled ? 0 : 2, age});
    } else {
      // A stream that still sends small messages has not waited long.
      (call.WasFlooded() ? readers : quiet).push_back({call.shared_from_this(), 1, -age});
    }
  });
  if (arriving_bytes <= options_.budget_bytes) return;
  if (readers.size() < 2 &&
      arriving_bytes > (options_.budget_bytes + options_.grpc_quota_bytes) / 2) {
    readers = std::move(quiet);
  }
  if (readers.size() < 2) return;
  std::ranges::sort(readers, {},
                    [](const Reader& reader) { return std::pair(reader.rank, reader.order); });
  const absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("the server is overloaded: messages that are still arriving take over ",
                   options_.budget_bytes >> 20, " MiB, their share of the memory limit"));
  readers.resize(readers.size() / 2);
  for (const Reader& reader : readers) reader.call->Shed(status);
  spdlog::debug("{} calls are refused, since {} MiB are arriving", readers.size(),
                arriving_bytes >> 20);
}

}  // namespace tensormill::rpc
