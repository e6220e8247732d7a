// A GPU runtime for tests: kernels/gpu/vendor/runtime.h on the CPU. One thread works through all
// streams, behind the callers' backs as a device does.
//
//   TENSORMILL_TESTGPU_DEVICES      how many there are; 1 by default
//   TENSORMILL_TESTGPU_WAVE         32, the default, or 64; read when a device is opened
//   TENSORMILL_TESTGPU_MEMORY_MIB   of each device; 16384 by default
//   TENSORMILL_TESTGPU_PINS         1, the default, pins registered memory as CUDA does; with 0 a
//                                   transfer past the end of a file aborts, as HIP's can
//   TENSORMILL_TESTGPU_REGISTER_LOG a file that gets a line with the size of each registered range
//   TENSORMILL_TESTGPU_FAULT_FILE   a file that, while it exists, names a fault, and perhaps after
//                                   a space the one device that has it:
//     out_of_memory   allocations fail; the module's pool still serves from its idle blocks
//     launch          kernel launches are refused
//     sticky          the next kernel faults, and every later call fails until the device is opened
//     reset           at the next kernel, the device's memory is wiped and the fault is reported as
//                     ROCm does: apart from the calls, which all go on succeeding
//     hang            a stream stalls at its next kernel, and goes on once the file says otherwise
//     hang_download   the same, at its next transfer to the host
//     register        host memory cannot be registered
//     corrupt         a transfer to the host of over 1 KiB has a wrong byte
//     abort           the runtime's thread aborts the process at the next kernel, as HIP's does
//     abort_upload    the same, at the next transfer to the device of over 1 KiB
//     abort_now       the same, within 20 ms, with or without work; it takes no device
//     abort_load      counting the devices aborts the process; it takes no device
#include "kernels/gpu/vendor/runtime.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "kernels/gpu/vendor/kernel.h"
#include "kernels/gpu/vendor/reported_fault.h"
#include "kernels/gpu/vendor/sort.h"
#include "tests/kernels/gpu/runtime/blocks.h"

namespace tensormill::gpu::vendor {

using Clock = std::chrono::steady_clock;

struct OpaqueStream {
  struct Work {
    std::function<void()> run;
    bool is_kernel;
    std::function<bool()> may_start;  // may be empty
  };
  int device;
  std::deque<Work> queue;  // the front stays while it runs
};

struct OpaqueEvent {
  int device;
  std::atomic<int64_t> times_recorded = 0;
  std::atomic<int64_t> times_reached = 0;
  Clock::time_point reached;
};

namespace {

constexpr int kMaxDevices = 8;
constexpr Status kSticky{Status::kFailed, "an illegal memory access was encountered (injected)"};
constexpr Status kInvalid{Status::kFailed, "invalid argument"};

int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoll(text);
}

bool HasFault(int device, const char* fault) {
  const char* path = std::getenv("TENSORMILL_TESTGPU_FAULT_FILE");
  if (path == nullptr) return false;
  std::ifstream file(path);
  std::string named;
  int only = 0;
  return file >> named && named == fault && (!(file >> only) || only == device);
}

// Ranges of addresses, by their start.
class Ranges {
 public:
  bool Add(const void* data, int64_t bytes) {
    const auto next = sizes_.lower_bound(static_cast<const char*>(data));
    const bool clear =
        next == sizes_.end() || next->first - static_cast<const char*>(data) >= bytes;
    return clear && !Holds(data, 1) && sizes_.emplace(static_cast<const char*>(data), bytes).second;
  }
  // Returns the range's size, or 0 if there is none.
  int64_t Remove(const void* data) {
    const auto node = sizes_.extract(static_cast<const char*>(data));
    return node ? node.mapped() : 0;
  }
  bool Holds(const void* data, int64_t bytes) const {
    auto range = sizes_.upper_bound(static_cast<const char*>(data));
    if (range == sizes_.begin()) return false;
    --range;
    return static_cast<const char*>(data) + bytes <= range->first + range->second;
  }
  void Wipe() const {
    for (const auto& [data, bytes] : sizes_) std::memset(const_cast<char*>(data), 0, bytes);
  }

 private:
  std::map<const char*, int64_t> sizes_;
};

struct Machine {
  struct Device {
    std::atomic<bool> faulted = false;
    int wave = 32;
    int64_t capacity_bytes = 0;
    int64_t used_bytes = 0;
    Ranges memory;
  };

  Machine() {
    std::thread([this] { Serve(); }).detach();
  }

  [[noreturn]] void Serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      bool stalled = false;
      bool worked = false;
      if (HasFault(0, "abort_now")) emulated::Abort("a queue error (injected)");
      for (OpaqueStream& stream : streams) {
        if (stream.queue.empty()) continue;
        const OpaqueStream::Work& work = stream.queue.front();
        const bool held = work.may_start && !devices[stream.device].faulted && !work.may_start();
        if (held || (work.is_kernel && HasFault(stream.device, "hang"))) {
          stalled = true;
          continue;
        }
        if (work.is_kernel && HasFault(stream.device, "abort"))
          emulated::Abort("a queue error (injected)");
        if (work.is_kernel && HasFault(stream.device, "sticky"))
          devices[stream.device].faulted = true;
        const bool resets = work.is_kernel && HasFault(stream.device, "reset");
        if (resets) {
          devices[stream.device].memory.Wipe();
          reported_fault = "a reset (injected)";
        }
        lock.unlock();
        if (!devices[stream.device].faulted && !resets) work.run();
        lock.lock();
        stream.queue.pop_front();
        worked = true;
      }
      if (worked) {
        progressed.notify_all();
      } else if (stalled) {
        queued.wait_for(lock, std::chrono::milliseconds(2));
      } else if (std::getenv("TENSORMILL_TESTGPU_FAULT_FILE") != nullptr) {
        queued.wait_for(lock, std::chrono::milliseconds(20));
      } else {
        queued.wait(lock);
      }
    }
  }

  // Locks, once the device has nothing queued.
  std::unique_lock<std::mutex> LockIdle(int device) {
    std::unique_lock lock(mutex);
    progressed.wait(lock, [&] {
      return std::ranges::all_of(streams, [device](const OpaqueStream& stream) {
        return stream.device != device || stream.queue.empty();
      });
    });
    return lock;
  }

  std::mutex mutex;
  std::condition_variable queued;
  std::condition_variable progressed;
  std::list<OpaqueStream> streams;
  std::list<OpaqueEvent> events;
  std::array<Device, kMaxDevices> devices;
  Ranges pinned;
};

Machine& TheMachine() {
  static auto* machine = new Machine;  // its thread never ends
  return *machine;
}

// By default a loaded module's thread-local lives on the heap. Where that is 16 bytes into a page,
// the sanitizers take its neighbour's contents for its size, and crash.
[[gnu::tls_model("initial-exec")]] thread_local int current_device = -1;

Machine::Device& Current() {
  if (current_device < 0) emulated::Abort("a call from a thread that chose no device");
  return TheMachine().devices[current_device];
}

Status Queue(Stream stream, std::function<void()> run, bool is_kernel = false,
             std::function<bool()> may_start = {}) {
  if (stream->device != current_device) return kInvalid;
  if (Current().faulted) return kSticky;
  const std::lock_guard lock(TheMachine().mutex);
  stream->queue.push_back({std::move(run), is_kernel, std::move(may_start)});
  TheMachine().queued.notify_one();
  return {};
}

// Whether the range's last byte can be read. The kernel says so without raising a signal.
bool IsBacked(const void* data, int64_t bytes) {
  char last = 0;
  const iovec to{&last, 1};
  const iovec from{const_cast<char*>(static_cast<const char*>(data)) + bytes - 1, 1};
  return bytes == 0 || process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

// An allocation ends as close to an inaccessible page as its alignment allows.
struct Mapping {
  explicit Mapping(int64_t bytes)
      : page(sysconf(_SC_PAGESIZE)),
        usable((bytes + page - 1) / page * page),
        lead((usable - bytes) / 256 * 256) {}

  int64_t page;
  int64_t usable;
  int64_t lead;
};

}  // namespace

const char* RuntimeName() { return "testgpu"; }

bool PinsPages() { return Setting("TENSORMILL_TESTGPU_PINS", 1) != 0; }

int CountDevices(std::string& why_none) {
  if (HasFault(0, "abort_load")) emulated::Abort("no code for a device (injected)");
  reported_fault = nullptr;
  const int64_t count = Setting("TENSORMILL_TESTGPU_DEVICES", 1);
  if (count == 0) why_none = "TENSORMILL_TESTGPU_DEVICES is 0";
  for (int64_t i = kMaxDevices; i < count; ++i) why_none += std::to_string(i) + " is too many\n";
  return static_cast<int>(std::min<int64_t>(count, kMaxDevices));
}

Status Describe(int ordinal, Properties& properties) {
  const std::lock_guard lock(TheMachine().mutex);
  Machine::Device& device = TheMachine().devices[ordinal];
  device.faulted = false;
  device.wave = static_cast<int>(Setting("TENSORMILL_TESTGPU_WAVE", 32));
  device.capacity_bytes = Setting("TENSORMILL_TESTGPU_MEMORY_MIB", 16384) << 20;
  if (device.wave != 32 && device.wave != 64) return {Status::kFailed, "a wave is 32 or 64"};
  properties = {.description = "emulated on the CPU, waves of " + std::to_string(device.wave),
                .multiprocessors = device.wave / 32,  // so that the two cut work differently
                .memory_bytes = device.capacity_bytes,
                .advice = "remove the fault"};
  return {};
}

Status UseDevice(int ordinal) {
  current_device = ordinal;
  return {};
}

Status AllocateDevice(int64_t bytes, void*& data) {
  constexpr Status kNoRoom{Status::kOutOfMemory, "out of memory"};
  if (Current().faulted) return kSticky;
  if (HasFault(current_device, "out_of_memory")) return kNoRoom;
  const std::lock_guard lock(TheMachine().mutex);
  if (bytes > Current().capacity_bytes - Current().used_bytes) return kNoRoom;
  const Mapping mapping(bytes);
  auto* start = static_cast<char*>(
      mmap(nullptr, mapping.usable + mapping.page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start, mapping.usable, PROT_READ | PROT_WRITE) != 0) {
    return kNoRoom;
  }
  data = std::memset(start + mapping.lead, 0xCD, std::min<int64_t>(bytes, 1 << 20));
  Current().memory.Add(data, bytes);
  Current().used_bytes += bytes;
  return {};
}

Status FreeDevice(void* data) {
  const auto lock = TheMachine().LockIdle(current_device);
  const int64_t bytes = Current().memory.Remove(data);
  if (bytes == 0) emulated::Abort("a free of what was not allocated");
  Current().used_bytes -= bytes;
  const Mapping mapping(bytes);
  munmap(static_cast<char*>(data) - mapping.lead, mapping.usable + mapping.page);
  return {};
}

Status AllocatePinned(int64_t bytes, void*& data, void*& on_device) {
  const std::lock_guard lock(TheMachine().mutex);
  on_device = data = std::malloc(bytes);
  TheMachine().pinned.Add(data, bytes);
  return {};
}

Status FreePinned(void* data) {
  TM_GPU_TRY(UnregisterHost(data));
  std::free(data);
  return {};
}

Status RegisterHost(void* data, int64_t bytes, bool /*read_only*/) {
  if (HasFault(current_device, "register")) return {Status::kFailed, "not supported (injected)"};
  const std::lock_guard lock(TheMachine().mutex);
  if (const char* log = std::getenv("TENSORMILL_TESTGPU_REGISTER_LOG")) {
    std::ofstream(log, std::ios::app) << bytes << '\n';
  }
  return TheMachine().pinned.Add(data, bytes) ? Status{}
                                              : Status{Status::kFailed, "already registered"};
}

Status UnregisterHost(void* data) {
  const auto lock = TheMachine().LockIdle(current_device);
  return TheMachine().pinned.Remove(data) > 0 ? Status{} : kInvalid;
}

Status CreateStream(Stream& stream) {
  const std::lock_guard lock(TheMachine().mutex);
  stream = &TheMachine().streams.emplace_back(OpaqueStream{.device = current_device});
  return {};
}

Status DestroyStream(Stream stream) {
  const auto lock = TheMachine().LockIdle(current_device);
  TheMachine().streams.remove_if([stream](const OpaqueStream& one) { return &one == stream; });
  return {};
}

Status CreateEvent(bool /*timed*/, Event& event) {
  const std::lock_guard lock(TheMachine().mutex);
  event = &TheMachine().events.emplace_back();
  event->device = current_device;
  return {};
}

Status DestroyEvent(Event event) {
  const auto lock = TheMachine().LockIdle(current_device);
  TheMachine().events.remove_if([event](const OpaqueEvent& one) { return &one == event; });
  return {};
}

Status Copy(Stream stream, Direction direction, void* to, const void* from, int64_t bytes) {
  {
    const std::lock_guard lock(TheMachine().mutex);
    const Ranges& host = TheMachine().pinned;
    if (!(direction == Direction::kToHost ? host : Current().memory).Holds(to, bytes) ||
        !(direction == Direction::kToDevice ? host : Current().memory).Holds(from, bytes)) {
      return kInvalid;
    }
  }
  // A pinned page outlives the truncation of its file, so a device's transfer raises no signal.
  // Here a truncated segment does, and the process must be ready for it in this thread too.
  const bool corrupts =
      direction == Direction::kToHost && bytes > 1024 && HasFault(current_device, "corrupt");
  const bool aborts =
      direction == Direction::kToDevice && bytes > 1024 && HasFault(current_device, "abort_upload");
  const bool follows_mapping = !PinsPages();
  const auto copy = [=] {
    if (aborts) emulated::Abort("a queue error (injected)");
    if (follows_mapping && !(IsBacked(to, bytes) && IsBacked(from, bytes))) {
      emulated::Abort("a memory access fault: a registered file has shrunk");
    }
    std::memcpy(to, from, bytes);
    if (corrupts) static_cast<uint8_t*>(to)[7] ^= 0x40;
  };
  return Queue(stream, copy, direction == Direction::kWithinDevice, [=] {
    return direction != Direction::kToHost || !HasFault(stream->device, "hang_download");
  });
}

Status Fill(Stream stream, void* data, uint8_t byte, int64_t bytes) {
  return Queue(stream, [=] { std::memset(data, byte, bytes); });
}

Status Record(Stream stream, Event event) {
  ++event->times_recorded;
  return Queue(stream, [event] {
    event->reached = Clock::now();
    ++event->times_reached;
  });
}

Status WaitFor(Stream stream, Event event) {
  return Queue(
      stream, [] {}, false,
      [event, times = event->times_recorded.load()] { return event->times_reached >= times; });
}

Status Query(Event event) {
  if (TheMachine().devices[event->device].faulted) return kSticky;
  if (event->times_reached == event->times_recorded) return {};
  std::this_thread::yield();  // the device may be waiting for this core
  return {Status::kNotReady};
}

Status SecondsBetween(Event first, Event second, double& seconds) {
  seconds = std::chrono::duration<double>(second->reached - first->reached).count();
  return {};
}

Status SortPairs(Stream stream, const SortArgs& args, void* workspace, size_t& workspace_bytes) {
  workspace_bytes = args.count * sizeof(int);
  if (workspace == nullptr) return {};
  return Queue(stream, [args, places = static_cast<int*>(workspace)] {
    const auto key = [&](int i) {
      uint64_t bits = 0;
      std::memcpy(&bits, static_cast<const char*>(args.keys) + int64_t{i} * args.key_bytes,
                  args.key_bytes);
      return bits;
    };
    const int unused = 64 - args.key_bits;
    std::iota(places, places + args.count, 0);
    std::stable_sort(places, places + args.count,
                     [&](int a, int b) { return key(a) << unused < key(b) << unused; });
    for (int64_t i = 0; i < args.count; ++i) {
      const uint64_t bits = key(places[i]);
      std::memcpy(static_cast<char*>(args.sorted_keys) + i * args.key_bytes, &bits, args.key_bytes);
      args.sorted_values[i] = args.values[places[i]];
    }
  });
}

}  // namespace tensormill::gpu::vendor

namespace tensormill::gpu::emulated {

vendor::Status QueueKernel(vendor::Stream stream, int64_t first_block, int blocks,
                           std::function<void(int64_t)> body) {
  if (vendor::HasFault(stream->device, "launch")) {
    return {vendor::Status::kFailed, "too many resources requested for launch (injected)"};
  }
  const int wave = vendor::Current().wave;
  return vendor::Queue(
      stream, [=, body = std::move(body)] { RunBlocks(first_block, blocks, wave, body); }, true);
}

}  // namespace tensormill::gpu::emulated
