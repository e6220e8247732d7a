#include "server/networks/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/engine/deadline.h"
#include "server/networks/channel.h"

namespace tensormill::networks {
namespace {

constexpr int kWatchMilliseconds = 20;
constexpr int kStartMilliseconds = 60'000;

absl::Status CannotStart(const std::string& what, int error = errno) {
  return absl::UnavailableError(
      absl::StrCat("its worker cannot be started: ", what, ": ", std::strerror(error)));
}

bool IsReadable(const File& socket, int milliseconds) {
  pollfd watched{.fd = socket.descriptor(), .events = POLLIN};
  return poll(&watched, 1, milliseconds) > 0;
}

}  // namespace

WorkerProcess::WorkerProcess(const Options& options, CpuSlots::Share* cpu, MemoryBudget& memory,
                             MemoryBudget::Need need)
    : options_(options), cpu_(cpu), budget_(memory), memory_(memory, need) {}

WorkerProcess::~WorkerProcess() {
  if (pid_ != 0) End().IgnoreError();
  if (!buffer_.empty()) munmap(buffer_.data(), buffer_.size());
}

absl::Status WorkerProcess::Start(const File& model, const std::string& label) {
  // Only the pages that a run touches take memory.
  const int64_t bytes = AlignInBuffer(options_.memory_limit_bytes);
  const File buffer(memfd_create("tensormill-network", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!buffer.is_open() || ftruncate(buffer.descriptor(), bytes) != 0 ||
      fcntl(buffer.descriptor(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return CannotStart("its buffer");
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, buffer.descriptor(), 0);
  if (data == MAP_FAILED) return CannotStart("its buffer");
  buffer_ = {static_cast<std::byte*>(data), static_cast<size_t>(bytes)};

  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return CannotStart("its socket");
  }
  socket_ = File(ends[0]);
  File other_end(ends[1]);

  // By way of higher numbers, so that putting one in its place cannot close another.
  const auto raised = [](const File& file) {
    return File(fcntl(file.descriptor(), F_DUPFD_CLOEXEC, wire::MODEL + 1));
  };
  File passed[] = {raised(other_end), raised(buffer), raised(model)};
  if (!std::ranges::all_of(passed, &File::is_open)) return CannotStart("its files");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int place = wire::SOCKET; const File& file : passed) {
    posix_spawn_file_actions_adddup2(&actions, file.descriptor(), place++);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, wire::MODEL + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) sigaddset(&blocked, signal);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const char* const arguments[] = {options_.worker_program.c_str(), label.c_str(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], &actions, &attributes,
                                const_cast<char* const*>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return CannotStart(arguments[0], error);
  pid_ = pid;
  // Otherwise the socket would not show the end of a worker that dies as it starts.
  other_end = File(-1);
  passed[0] = File(-1);

  const std::string statm = absl::StrCat("/proc/", pid_, "/statm");
  statm_ = File(open(statm.c_str(), O_RDONLY | O_CLOEXEC));
  if (!statm_.is_open()) return CannotStart(statm);
  // One that was suspended before its greeting could outlive the server.
  wire::Reply greeting;
  const bool greets =
      IsReadable(socket_, kStartMilliseconds) && ReceivePacket(socket_.descriptor(), greeting);
  return greets ? absl::OkStatus() : End();
}

absl::Status WorkerProcess::AwaitReply(double seconds, absl::FunctionRef<Interest()> interest) {
  std::optional<CpuSlots::Turn> turn;
  if (cpu_ != nullptr) turn.emplace(*cpu_, pid_);
  // Rounds are counted, and not the clock, so a host that was suspended does not look like a hang.
  double worked_seconds = 0;
  while (!IsReadable(socket_, kWatchMilliseconds)) {
    if (!turn || turn->Poll()) worked_seconds += kWatchMilliseconds * 1e-3;
    if (worked_seconds > seconds) {
      return absl::DeadlineExceededError(
          absl::StrCat("its worker gave no answer in ", seconds, " s"));
    }
    TM_RETURN_IF_ERROR(CheckMemory());
    const Interest now = interest();
    if (now == Interest::kClosing) return absl::UnavailableError("the server is stopping");
    if (now == Interest::kUnwanted) kill(pid_, SIGUSR1);
  }
  return absl::OkStatus();
}

absl::StatusOr<wire::Reply> WorkerProcess::Ask(const google::protobuf::MessageLite& message,
                                               double seconds,
                                               absl::FunctionRef<Interest()> interest) {
  if (!SendPacket(socket_.descriptor(), message)) return End();
  TM_RETURN_IF_ERROR(AwaitReply(seconds, interest));
  wire::Reply reply;
  if (!ReceivePacket(socket_.descriptor(), reply)) return End();
  TM_RETURN_IF_ERROR(CheckMemory());
  return reply;
}

absl::Status WorkerProcess::Check() { return IsReadable(socket_, 0) ? End() : CheckMemory(); }

// Pages of files, such as the library's code, can be dropped and are shared, so they do not count.
absl::Status WorkerProcess::CheckMemory() {
  char text[160] = {};
  int64_t resident_pages = 0;
  int64_t shared_pages = 0;
  if (pread(statm_.descriptor(), text, sizeof(text) - 1, 0) > 0) {
    std::istringstream(text) >> resident_pages >> resident_pages >> shared_pages;
  }
  const int64_t bytes = (resident_pages - shared_pages) * getpagesize() + used_buffer_bytes_;
  if (memory_.Update(bytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "its worker took ", bytes >> 20, " MiB, and all workers together may take ",
      budget_.limit_bytes() >> 20, " MiB; --network-limit and --memory-limit set that"));
}

absl::Status WorkerProcess::End() {
  const pid_t pid = std::exchange(pid_, 0);
  kill(pid, SIGKILL);  // which leaves the status of one that is already ending
  // One that is stuck in a driver may never end.
  int status = 0;
  for (const auto start = Clock::now(); waitpid(pid, &status, WNOHANG) == 0;) {
    if (SecondsSince(start) > 5) return absl::UnavailableError("its worker is stuck in the kernel");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return absl::UnavailableError(
      WIFSIGNALED(status) ? absl::StrCat("its worker died of signal ", WTERMSIG(status), " (",
                                         strsignal(WTERMSIG(status)), ")")
                          : absl::StrCat("its worker exited with status ", WEXITSTATUS(status)));
}

}  // namespace tensormill::networks
