// The `tensormill` command. docs/cli.md is its manual.
#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "client/cpp/cli/arguments.h"
#include "client/cpp/cli/files.h"

namespace {

// Lets a signal end the process only when that leaves no temporary file behind.
// Must come before any other thread starts.
void CleanUpOnSignals() {
  // Both then fail a write, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int signal = 0;
    sigwait(&signals, &signal);
    tensormill::cli::StopWritingFiles();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(signal);
  }).detach();
}

}  // namespace

int main(int argc, char** argv) {
  tensormill::cli::Invocation invocation;
  if (const auto exit_status = tensormill::cli::ParseArguments(argc, argv, invocation)) {
    return *exit_status;
  }
  CleanUpOnSignals();
  const absl::Status status = tensormill::cli::Execute(invocation);
  if (status.ok()) return 0;
  std::fprintf(stderr, "tensormill: %s\n", status.ToString().c_str());
  return 1;
}
