#include "tests/client/relay.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <string_view>

namespace tensormill::client {
namespace {

// `attach` is bind or connect. A failure shows as a connection that does not work.
int OpenSocket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  attach(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  return descriptor;
}

int BindLoopback() {
  const sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  return bind(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0
             ? descriptor
             : -1;
}

}  // namespace

Relay::Relay(const std::string& server_path, Transport transport)
    : path_(transport == Transport::kUnix ? server_path + ".relay" : ""),
      listener_(path_.empty() ? BindLoopback() : OpenSocket(path_, bind)) {
  listen(listener_, 8);
  thread_ = std::thread([this, server_path] {
    for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      const int server = OpenSocket(server_path, connect);
      Carry(client, server);
      close(client);
      close(server);
    }
  });
}

Relay::~Relay() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::string Relay::address() const {
  if (!path_.empty()) return "unix:" + path_;
  sockaddr_in address = {};
  socklen_t bytes = sizeof(address);
  getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &bytes);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

void Relay::Carry(int client, int server) {
  // The listener wakes this for a newer connection, or for the end.
  pollfd ends[] = {{client, POLLIN}, {server, POLLIN}, {listener_, POLLIN}};
  while (poll(ends, 3, -1) > 0 && ends[2].revents == 0) {
    const bool is_reply = ends[1].revents != 0;
    char buffer[1 << 16];
    const ssize_t bytes = read(is_reply ? server : client, buffer, sizeof(buffer));
    if (bytes <= 0) return;
    if (!is_reply && broken_.exchange(false)) return;
    const bool ran = std::string_view(buffer, bytes).find("\003cpu") != std::string_view::npos;
    if (is_reply && ran && armed_.exchange(false)) {
      ++lost_replies_;
      return;
    }
    if (send(is_reply ? client : server, buffer, bytes, MSG_NOSIGNAL) != bytes) return;
  }
}

}  // namespace tensormill::client
