#include "server/doors/grpc/heap_watcher.h"

#include <malloc.h>

#include <future>

#include "absl/base/config.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/allocator_interface.h>
#endif

namespace tensormill::grpc_door {
namespace {

int64_t HeapBytes() {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

}  // namespace

int64_t HeapWatcher::UnexplainedBytes() const {
  constexpr int64_t kCallBytes = 24 << 10;  // what gRPC and the server keep for one
  constexpr int64_t kResidentEntryBytes = 1024;
  const Stores& stores = engine_.stores();
  return HeapBytes() - stores.pool.usage().heap_bytes -
         kResidentEntryBytes * static_cast<int64_t>(stores.residents.count()) -
         kCallBytes * static_cast<int64_t>(engine_.admission().caller_count());
}

void HeapWatcher::Watch(const std::stop_token& stop) {
  std::promise<void> stopping;
  const std::future<void> stopped = stopping.get_future();
  const std::stop_callback wake(stop, [&] { stopping.set_value(); });
  while (!stop.stop_requested())
    stopped.wait_for(engine_.admission().ObserveHeap(UnexplainedBytes()));
}

}  // namespace tensormill::grpc_door
