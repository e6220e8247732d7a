#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <variant>

#include "absl/synchronization/mutex.h"
#include "server/config.h"
#include "server/self_test.h"
#include "server/server.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"
#include "tensormill/version.h"

namespace {

void PrepareProcess() {
  // gRPC's buffers come from the heap, and faulting them in anew doubles a large message's time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_ARENA_MAX, 1);

  // Debian builds Abseil with this debugging aid on, and gRPC pays for it at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  // Each connection and each mapped segment holds a file.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // A closed socket and a file past its size limit are then ordinary errors.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace

int main(int argc, char** argv) {
  const std::variant<tensormill::Config, int> parsed = tensormill::ParseConfig(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& config = std::get<tensormill::Config>(parsed);

  // Blocked before any thread starts, so that only the loop below gets them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  if (!config.self_test) pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  PrepareProcess();
  spdlog::set_default_logger(spdlog::stderr_color_mt("tensormill"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(config.log_level));

  spdlog::info("tensormill-server {}", tensormill::kVersion);
  if (config.self_test) return tensormill::SelfTest(config) ? 0 : 1;
  auto server = tensormill::Server::Start(config);
  if (!server.ok()) {
    spdlog::error("{}", std::string(server.status().message()));
    return 1;
  }
  spdlog::info("ready");
  const timespec tick{.tv_nsec = 100'000'000};
  for (int signal = 0; signal != SIGINT && signal != SIGTERM;
       signal = sigtimedwait(&signals, nullptr, &tick)) {
    if (signal == SIGHUP) {
      spdlog::info("SIGHUP: reading the models again");
      (*server)->Reload();
    }
    (*server)->Maintain();
  }
  spdlog::info("stopping");
  const bool saved = (*server)->Stop();
  // The libraries' own threads would take up to 12 s to wind down.
  std::_Exit(saved ? 0 : 1);
}
