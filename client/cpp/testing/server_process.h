// A server in a child process, on a private Unix socket, for tests and benchmarks.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensormill::client {

class ServerProcess {
 public:
  // Runs `command` with `--listen address()` added, and none of the caller's TENSORMILL_* settings.
  // Its default store is in directory().
  // Returns once it has logged "ready". It is killed when the calling thread ends, at the latest.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Launch(std::vector<std::string> command);

  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess();

  // These stay the same across restarts. The directory is removed with this object.
  const std::string& directory() const { return directory_; }
  std::string socket_path() const { return directory_ + "/tensormill.sock"; }
  std::string address() const { return "unix:" + socket_path(); }

  pid_t pid() const { return pid_; }
  // What it has written since its last start.
  std::string Log() const;

  // Waits for it to end.
  void Stop(int signal = SIGKILL);
  absl::Status Start();

 private:
  ServerProcess(std::vector<std::string> command, std::string directory)
      : command_(std::move(command)), directory_(std::move(directory)) {}

  std::string log_path() const { return directory_ + "/server.log"; }

  const std::vector<std::string> command_;
  const std::string directory_;
  pid_t pid_ = 0;
};

}  // namespace tensormill::client
