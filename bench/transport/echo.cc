#include "bench/transport/echo.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <thread>

#include "kernels/core/status_macros.h"

namespace tensormill::bench {
namespace {

constexpr int kEchoBytes = 64;

struct Socket {
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

  ~Socket() { close(descriptor); }
};

// `attach` is bind or connect.
absl::StatusOr<std::shared_ptr<Socket>> OpenSocket(const std::string& path,
                                                   int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  path.copy(name.sun_path, sizeof(name.sun_path) - 1);
  auto opened = std::make_shared<Socket>();
  if (attach(opened->descriptor, reinterpret_cast<sockaddr*>(&name), sizeof(name)) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  return opened;
}

}  // namespace

absl::Status StartEcho(const std::string& path) {
  TM_ASSIGN_OR_RETURN(const auto listener, OpenSocket(path, bind));
  if (listen(listener->descriptor, 1) != 0) return absl::ErrnoToStatus(errno, path);
  std::thread([listener] {
    for (int caller = 0; (caller = accept(listener->descriptor, nullptr, nullptr)) >= 0;) {
      char bytes[kEchoBytes];
      while (recv(caller, bytes, kEchoBytes, MSG_WAITALL) == kEchoBytes &&
             send(caller, bytes, kEchoBytes, MSG_NOSIGNAL) == kEchoBytes) {
      }
      close(caller);
    }
  }).detach();
  return absl::OkStatus();
}

absl::StatusOr<Rival> EchoFrom(const std::string& path) {
  TM_ASSIGN_OR_RETURN(const auto server, OpenSocket(path, connect));
  return [server] {
    char bytes[kEchoBytes] = {};
    const bool ok = send(server->descriptor, bytes, kEchoBytes, MSG_NOSIGNAL) == kEchoBytes &&
                    recv(server->descriptor, bytes, kEchoBytes, MSG_WAITALL) == kEchoBytes;
    return ok ? absl::OkStatus() : absl::UnavailableError("the echo has ended");
  };
}

}  // namespace tensormill::bench
