// The program that runs one network for the server. network_worker.proto has their protocol.
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "server/networks/channel.h"
#include "server/networks/file_stamp.h"
#include "server/networks/worker/external_data.h"
#include "server/networks/worker/session.h"

namespace tensormill::networks {
namespace {

std::optional<Session> session;
std::vector<int> data_files;  // open

std::span<std::byte> MapWhole(int descriptor, int protection, int flags) {
  const off_t bytes = lseek(descriptor, 0, SEEK_END);
  if (bytes == 0) throw std::runtime_error("the file is empty");
  void* data = mmap(nullptr, bytes, protection, flags, descriptor, 0);
  if (data == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<std::byte*>(data), static_cast<size_t>(bytes)};
}

uint64_t Fingerprint(std::span<const int> files) {
  std::string facts;
  for (const int file : files) absl::StrAppend(&facts, StampOfContent(file), " ");
  return std::hash<std::string>()(facts);
}

void Load(const wire::Load& load, wire::Reply& reply) {
  const std::span<std::byte> mapped = MapWhole(wire::MODEL, PROT_READ, MAP_PRIVATE);
  const std::string_view model(reinterpret_cast<const char*>(mapped.data()), mapped.size());
  const auto external_data = FindExternalData(model, load.path());
  if (!external_data.ok()) throw std::runtime_error(std::string(external_data.status().message()));
  OpenRuntime(load.library());
  // ONNX Runtime finds external data by the model's path, which must still lead to these bytes.
  const bool by_path = !external_data->empty();
  const std::string opened = absl::StrCat("/proc/self/fd/", wire::MODEL);
  if (by_path && !std::filesystem::equivalent(load.path(), opened)) {
    throw std::runtime_error("its file has been replaced since the server read it");
  }
  reply.set_stamp(StampOfFiles(opened, *external_data));
  for (const std::filesystem::path& path : *external_data) {
    constexpr size_t kMaxListBytes = 64 << 10;
    if (reply.ByteSizeLong() < kMaxListBytes) reply.add_data_files(path);
    data_files.push_back(open(path.c_str(), O_PATH | O_CLOEXEC));
  }
  session.emplace(load, by_path ? "" : model, reply);
  constexpr int kModel[] = {wire::MODEL};
  reply.set_fingerprint(Fingerprint(kModel) ^ Fingerprint(data_files));
  munmap(mapped.data(), mapped.size());
  malloc_trim(0);  // of what only the load needed
}

// False if the work has failed, or the server has gone.
bool Answer(const auto& work) {
  constexpr size_t kMaxErrorBytes = 1000;
  wire::Reply reply;
  try {
    work(reply);
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Ort::Exception*>(&error);
    reply.Clear();
    reply.set_error(absl::StrCat(error.what(), " ").substr(0, kMaxErrorBytes));
    reply.set_blames_input(own != nullptr && own->GetOrtErrorCode() == ORT_INVALID_ARGUMENT);
  }
  return SendPacket(wire::SOCKET, reply) && reply.error().empty();
}

void PrepareProcess() {
  // A server that died before this has closed the socket.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // If the host runs out of memory, this is the process that is cheapest to lose.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  // Mesa's software driver would pass for a GPU.
  setenv("VK_LOADER_DRIVERS_DISABLE", "*lvp*", 0);
}

// The server starts this process with these signals blocked, so a terminal's or systemd's SIGTERM
// leaves it to finish the calls that the server drains.
void StopRunsOnSignal() {
  std::signal(SIGUSR1, [](int /*signal*/) {
    session->Stop();  // NOLINT(bugprone-signal-handler): it only sets a flag
  });
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

int Serve() {
  PrepareProcess();
  wire::Load load;
  if (!SendGreeting() || !ReceivePacket(wire::SOCKET, load)) {
    std::fputs("tensormill-worker is started by tensormill-server\n", stderr);
    return 2;
  }
  std::span<std::byte> buffer;
  uint64_t loaded_data = 0;
  const bool loaded = Answer([&](wire::Reply& reply) {
    buffer = MapWhole(wire::BUFFER, PROT_READ | PROT_WRITE, MAP_SHARED);
    Load(load, reply);
    loaded_data = Fingerprint(data_files);
  });
  if (!loaded) return 1;
  StopRunsOnSignal();
  for (wire::Run run; ReceivePacket(wire::SOCKET, run);) {
    Answer([&](wire::Reply& reply) {
      session->Run(run, buffer, reply);
      // ONNX Runtime maps external data, so it may just have used other weights. The worker that
      // replaces this one will find that out, and say so.
      if (Fingerprint(data_files) != loaded_data) std::_Exit(1);
    });
  }
  return 0;
}

}  // namespace
}  // namespace tensormill::networks

// A driver's own teardown can hang.
int main() { std::_Exit(tensormill::networks::Serve()); }
