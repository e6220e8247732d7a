#include "client/cpp/testing/server_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/time/clock.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client {

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Launch(
    std::vector<std::string> command) {
  if (access(command[0].c_str(), X_OK) != 0) return absl::ErrnoToStatus(errno, command[0]);
  // Not $TMPDIR: a socket's path has at most 107 bytes.
  std::string directory = "/tmp/tensormill-test-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return absl::ErrnoToStatus(errno, directory);
  std::unique_ptr<ServerProcess> server(new ServerProcess(std::move(command), directory));
  TM_RETURN_IF_ERROR(server->Start());
  return server;
}

ServerProcess::~ServerProcess() {
  Stop();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::string ServerProcess::Log() const {
  std::ostringstream text;
  text << std::ifstream(log_path()).rdbuf();
  return text.str();
}

void ServerProcess::Stop(int signal) {
  if (pid_ == 0) return;
  kill(pid_, signal);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

absl::Status ServerProcess::Start() {
  std::vector<std::string> words = command_;
  words.insert(words.end(), {"--listen", address()});
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  std::string state_home = "XDG_STATE_HOME=" + directory_;
  std::vector<char*> environment = {state_home.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (setting.starts_with("TENSORMILL_") || setting.starts_with("XDG_STATE_HOME=")) continue;
    environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  const int log = open(log_path().c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (log < 0) return absl::ErrnoToStatus(errno, log_path());
  // It skips the handlers of fork(), which would take the child for one that keeps shared arrays.
  const pid_t child = _Fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    execve(arguments[0], arguments.data(), environment.data());
    _exit(127);
  }
  close(log);
  if (child < 0) return absl::ErrnoToStatus(errno, "fork");
  pid_ = child;

  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (Log().find("ready\n") == std::string::npos) {
    if (waitpid(pid_, nullptr, WNOHANG) == pid_) pid_ = 0;
    if (pid_ == 0 || absl::Now() > deadline) {
      return absl::UnavailableError(absl::StrCat(command_[0], " did not start:\n", Log()));
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::client
