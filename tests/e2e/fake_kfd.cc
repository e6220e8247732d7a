// Preloaded, this stands in for the kernel's AMD driver, under the real ROCm and HIP. They find the
// GPUs of the made-up /sys and /dev in the folder FAKE_KFD_ROOT, and can allocate, compile and
// queue work. Each packet is marked as done, but nothing is computed or copied.
//
// If FAKE_KFD_EVENT is memory_fault, reset or queue_error, a queue stops for good at HIP's first
// kernel, and the first GPU reports that.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>

namespace {

constexpr uint32_t kFirstGpuId = 1001;  // the others follow

std::string Root() { return std::getenv("FAKE_KFD_ROOT"); }

bool IsDevice(std::string_view path) { return path == "/dev/kfd" || path.starts_with("/dev/dri"); }

std::string Moved(std::string_view path) {
  const bool moved = IsDevice(path) || path.starts_with("/sys/devices/virtual/kfd") ||
                     path.starts_with("/sys/bus/pci");
  return (moved ? Root() : "") + std::string(path);
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

template <typename T>
std::span<T> At(uint64_t address, size_t count) {
  return {reinterpret_cast<T*>(address), count};
}

std::mutex queues_mutex;
std::set<uint32_t>& live_queues = *new std::set<uint32_t>;
std::atomic<uint32_t> next_id = 1;
std::atomic<uint32_t> memory_event = 0;
std::atomic<uint32_t> reset_event = 0;
std::atomic<bool> has_stopped = false;

std::string_view Event() {
  const char* event = std::getenv("FAKE_KFD_EVENT");
  return event == nullptr ? "" : event;
}

// The parts of an AQL packet that all kinds share, or that tell a kernel.
struct Packet {
  std::atomic<uint8_t> type;
  uint16_t setup;
  uint16_t workgroup_size;
  uint64_t others[6];
  uint64_t signal;  // the address of its kind, which its value follows
};
constexpr uint8_t kNoPacket = 1;
constexpr uint8_t kKernelPacket = 2;

void Stop(const kfd_ioctl_create_queue_args& queue) {
  has_stopped = true;
  if (Event() != "queue_error") return;
  // The fourth word of a queue's save area points to where the driver puts the kind of error.
  constexpr uint64_t kIllegalInstruction = 1 << 3;
  At<uint64_t>(At<uint64_t>(queue.ctx_save_restore_address, 4)[3], 1)[0] = kIllegalInstruction;
}

void Serve(const kfd_ioctl_create_queue_args& queue) {
  const std::span ring = At<Packet>(queue.ring_base_address, queue.ring_size / sizeof(Packet));
  auto& read = At<std::atomic<uint64_t>>(queue.read_pointer_address, 1)[0];
  for (;; usleep(2000)) {
    const std::lock_guard lock(queues_mutex);
    if (!live_queues.contains(queue.queue_id)) return;
    for (; ring[read % ring.size()].type != kNoPacket; ++read) {
      Packet& packet = ring[read % ring.size()];
      // ROCm's own kernels have 64 threads in a group.
      if (packet.type == kKernelPacket && packet.workgroup_size > 64 && !Event().empty()) {
        return Stop(queue);
      }
      const uint64_t signal = packet.signal;
      packet.type = kNoPacket;
      if (signal != 0) --At<std::atomic<int64_t>>(signal, 2)[1];
    }
  }
}

void CreateQueue(kfd_ioctl_create_queue_args& queue) {
  queue.queue_id = next_id++;
  const std::lock_guard lock(queues_mutex);
  live_queues.insert(queue.queue_id);
  if (queue.queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) std::thread(Serve, queue).detach();
}

void DestroyQueue(uint32_t id) {
  const std::lock_guard lock(queues_mutex);
  live_queues.erase(id);
}

void GiveApertures(kfd_ioctl_get_process_apertures_new_args& args) {
  uint32_t id = kFirstGpuId;
  for (auto& gpu :
       At<kfd_process_device_apertures>(args.kfd_process_device_apertures_ptr, args.num_of_nodes)) {
    gpu = {.lds_base = 1ULL << 48,
           .lds_limit = (1ULL << 48) + 0xFFFF'FFFF,
           .scratch_base = 2ULL << 48,
           .scratch_limit = (2ULL << 48) + 0xFFFF'FFFF,
           .gpuvm_base = 1 << 24,
           .gpuvm_limit = (1ULL << 47) - 1,
           .gpu_id = id++};
  }
}

void Allocate(kfd_ioctl_alloc_memory_of_gpu_args& args) {
  args.handle = next_id++;
  args.mmap_offset = 0;
}

void CreateEvent(kfd_ioctl_create_event_args& args) {
  args.event_id = args.event_trigger_data = next_id++;
  args.event_slot_index = args.event_id % KFD_SIGNAL_EVENT_LIMIT;
  args.event_page_offset = 1;
  if (args.event_type == KFD_IOC_EVENT_MEMORY) memory_event = args.event_id;
  if (args.event_type == KFD_IOC_EVENT_HW_EXCEPTION) reset_event = args.event_id;
}

// Returns soon in any case, as if an event had come. ROCm then looks at its signals again.
void WaitForEvents(kfd_ioctl_wait_events_args& args) {
  usleep(2000);
  args.wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
  const std::string_view wanted = has_stopped ? Event() : "";
  for (kfd_event_data& event : At<kfd_event_data>(args.events_ptr, args.num_events)) {
    if (wanted == "memory_fault" && event.event_id == memory_event) {
      event.memory_exception_data = {
          .failure = {.NotPresent = 1}, .va = 0xBAD000, .gpu_id = kFirstGpuId};
    } else if (wanted == "reset" && event.event_id == reset_event) {
      event.hw_exception_data = {.memory_lost = 1, .gpu_id = kFirstGpuId};
    }
  }
}

int AnswerKfd(uint64_t request, void* data) {
  switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
      *static_cast<kfd_ioctl_get_version_args*>(data) = {1, 13};
      break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
      *static_cast<kfd_ioctl_get_clock_counters_args*>(data) = {next_id++, next_id++, next_id++,
                                                                1'000'000'000};
      break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
      GiveApertures(*static_cast<kfd_ioctl_get_process_apertures_new_args*>(data));
      break;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
      Allocate(*static_cast<kfd_ioctl_alloc_memory_of_gpu_args*>(data));
      break;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
      static_cast<kfd_ioctl_set_xnack_mode_args*>(data)->xnack_enabled = 0;
      break;
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
      CreateQueue(*static_cast<kfd_ioctl_create_queue_args*>(data));
      break;
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
      DestroyQueue(static_cast<kfd_ioctl_destroy_queue_args*>(data)->queue_id);
      break;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT):
      CreateEvent(*static_cast<kfd_ioctl_create_event_args*>(data));
      break;
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
      WaitForEvents(*static_cast<kfd_ioctl_wait_events_args*>(data));
      break;
    default:
      break;
  }
  return 0;
}

}  // namespace

extern "C" {

// The made-up file decides who may open a device, and /dev/zero then gives memory to map.
int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int descriptor = REAL(open)(Moved(path).c_str(), flags, va_arg(rest, mode_t));
  va_end(rest);
  if (descriptor < 0 || !IsDevice(path)) return descriptor;
  close(descriptor);
  return REAL(open)("/dev/zero", flags);
}
int open64(const char* path, int flags, ...) __attribute__((alias("open")));

FILE* fopen(const char* path, const char* mode) { return REAL(fopen)(Moved(path).c_str(), mode); }
FILE* fopen64(const char* path, const char* mode) __attribute__((alias("fopen")));

DIR* opendir(const char* path) { return REAL(opendir)(Moved(path).c_str()); }

int stat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, Moved(path).c_str(), status, 0);
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* data = va_arg(rest, void*);
  va_end(rest);
  return _IOC_TYPE(request) == AMDKFD_IOCTL_BASE ? AnswerKfd(request, data)
                                                 : REAL(ioctl)(descriptor, request, data);
}

int amdgpu_device_initialize(int descriptor, uint32_t*, uint32_t*, int** device) {
  *device = new int(dup(descriptor));
  return 0;
}
int amdgpu_device_deinitialize(int*) { return 0; }
int amdgpu_device_get_fd(const int* device) { return *device; }
const char* amdgpu_get_marketing_name(int*) { return "Made-up Radeon"; }

// Fills amdgpu_gpu_info as far as its clock.
int amdgpu_query_gpu_info(int*, uint32_t* words) {
  std::memset(words, 0, 19 * sizeof(uint32_t));
  words[1] = words[2] = 1;  // revision
  words[3] = 143;           // family: Navi
  words[18] = 100'000;      // kHz
  return 0;
}

}  // extern "C"
