#include "client/cpp/internal/segment.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "client/cpp/internal/memfd.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

std::atomic<uint64_t> segments_made = 0;
std::atomic<uint64_t> segments_dropped = 0;

// Leaves half of the descriptors to the rest of the program. A new one has the lowest free number.
bool MayKeep(int descriptor) {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor) < limit.rlim_cur / 2;
}

}  // namespace

struct Segment::Registry {
  Mutex mutex;
  std::map<uintptr_t, Segment*> by_address TM_GUARDED_BY(mutex);
  std::vector<std::weak_ptr<Watcher>> watchers TM_GUARDED_BY(mutex);
};

// Never destroyed, since a static array may outlive it.
Segment::Registry& Segment::TheRegistry() {
  static Registry* const registry = [] {
    pthread_atfork(
        BeforeFork, [] { AfterFork(false); }, [] { AfterFork(true); });
    return new Registry;
  }();
  return *registry;
}

// The copies are made now, since the parent may change or reuse a result before its child first
// runs. The mutex is held across fork(), which Clang's analysis cannot follow.
TM_ANNOTATION(no_thread_safety_analysis) void Segment::BeforeFork() {
  Registry& registry = TheRegistry();
  registry.mutex.Lock();
  for (const auto& [address, segment] : registry.by_address) {
    if (!segment->holds_result_ || segment->private_) continue;
    void* copy =
        mmap(nullptr, segment->bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy != MAP_FAILED) std::memcpy(copy, segment->data_, segment->bytes_);
    segment->copy_for_child_ = copy;
  }
}

TM_ANNOTATION(no_thread_safety_analysis) void Segment::AfterFork(bool in_child) {
  Registry& registry = TheRegistry();
  for (const auto& [address, segment] : registry.by_address) {
    void* copy = std::exchange(segment->copy_for_child_, nullptr);
    const size_t bytes = segment->bytes_;
    if (copy == nullptr) {
      segment->forked_ = true;
    } else if (in_child) {
      segment->usable_ = false;
      segment->private_ = true;
      if (copy == MAP_FAILED ||
          mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, segment->data_) == MAP_FAILED) {
        // With no memory for a copy, a child that touches the result must not reach its parent's.
        mprotect(segment->data_, bytes, PROT_NONE);
      }
    } else if (copy != MAP_FAILED) {
      munmap(copy, bytes);
    }
  }
  if (in_child) registry.watchers.clear();
  registry.mutex.Unlock();
}

Segment::Segment(int descriptor, std::byte* data, int64_t bytes)
    : id_(++segments_made),
      descriptor_(descriptor),
      data_(data),
      bytes_(bytes),
      usable_(descriptor >= 0) {}

absl::StatusOr<std::shared_ptr<Segment>> Segment::Create(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  TM_ASSIGN_OR_RETURN(Memfd memfd, MapMemfd(bytes));
  if (!MayKeep(memfd.descriptor)) close(std::exchange(memfd.descriptor, -1));
  std::shared_ptr<Segment> segment(new Segment(memfd.descriptor, memfd.data, bytes));
  Registry& registry = TheRegistry();
  const MutexLock lock(registry.mutex);
  registry.by_address[reinterpret_cast<uintptr_t>(memfd.data)] = segment.get();
  return segment;
}

bool Segment::HasDescriptorToSpare() {
  const int next = eventfd(0, EFD_CLOEXEC);
  if (next < 0) return false;
  close(next);
  return MayKeep(next);
}

std::shared_ptr<Segment> Segment::Holding(const void* begin, int64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(begin);
  Registry& registry = TheRegistry();
  const MutexLock lock(registry.mutex);
  const auto after = registry.by_address.upper_bound(address);
  if (after == registry.by_address.begin()) return nullptr;
  const auto& [start, segment] = *std::prev(after);
  if (!segment->usable() || address + bytes > start + segment->bytes_) return nullptr;
  return segment->weak_from_this().lock();
}

void Segment::Watch(std::weak_ptr<Watcher> watcher) {
  Registry& registry = TheRegistry();
  const MutexLock lock(registry.mutex);
  std::erase_if(registry.watchers, [](const auto& known) { return known.expired(); });
  registry.watchers.push_back(std::move(watcher));
}

uint64_t Segment::drops() { return segments_dropped; }

Segment::~Segment() {
  Registry& registry = TheRegistry();
  std::vector<std::weak_ptr<Watcher>> watchers;
  {
    const MutexLock lock(registry.mutex);
    registry.by_address.erase(reinterpret_cast<uintptr_t>(data_));
    watchers = registry.watchers;
  }
  munmap(data_, bytes_);
  if (descriptor_ >= 0) close(descriptor_);
  ++segments_dropped;
  for (const auto& watcher : watchers) {
    if (const auto alive = watcher.lock()) alive->SegmentDropped();
  }
}

void Segment::MakePrivate() {
  const MutexLock lock(TheRegistry().mutex);
  if (private_ || shared_by_fork()) return;
  usable_ = false;
  private_ = true;
  // A private mapping follows the file until a page is written. Unlike a copy, writing each page
  // with what it holds loses nothing that another thread stores meanwhile.
  if (mmap(data_, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, descriptor_, 0) ==
      MAP_FAILED) {
    return;
  }
  for (int64_t i = 0, page = getpagesize(); i < bytes_; i += page) {
    // Adding or or-ing zero will not do, since Clang makes a load of either. If the exchange
    // fails, the write that got in between may have gone to the file.
    const std::atomic_ref<std::byte> first(data_[i]);
    for (std::byte held = first.load(); !first.compare_exchange_weak(held, held);) {
    }
  }
}

}  // namespace tensormill::client::internal
