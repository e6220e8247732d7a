#include "tests/client/relay.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"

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

bool StartsHttp2(int client) {
  char preface[24];
  while (true) {
    const ssize_t bytes = recv(client, preface, sizeof(preface), MSG_PEEK);
    if (bytes <= 0 || bytes == sizeof(preface)) return bytes > 0 && preface[0] == 'P';
    usleep(1000);
  }
}

}  // namespace

Relay::Relay(const std::string& server_path, Kind kind)
    : kind_(kind),
      path_(kind != Kind::kTcp ? server_path + ".relay" : ""),
      listener_(path_.empty() ? BindLoopback() : OpenSocket(path_, bind)) {
  listen(listener_, 128);
  thread_ = std::thread([this, server_path] {
    std::vector<std::jthread> carriers;
    for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      ++connections_;
      carriers.emplace_back([this, client, &server_path] {
        const int server = OpenSocket(server_path, connect);
        if (kind_ != Kind::kGrpcOnly || StartsHttp2(client)) Carry(client, server);
        close(client);
        close(server);
        ++closed_;
      });
    }
  });
}

Relay::~Relay() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
  if (!path_.empty()) unlink(path_.c_str());
}

std::string Relay::address() const {
  if (!path_.empty()) return "unix:" + path_;
  sockaddr_in address = {};
  socklen_t bytes = sizeof(address);
  getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &bytes);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

void Relay::Carry(int client, int server) {
  // The listener wakes this for the end.
  pollfd ends[] = {{client, POLLIN}, {server, POLLIN}, {listener_, POLLRDHUP}};
  while (poll(ends, 3, -1) > 0 && ends[2].revents == 0) {
    const bool is_reply = ends[1].revents != 0;
    char buffer[1 << 16];
    iovec data = {buffer, sizeof(buffer)};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control};
    if (kind_ == Kind::kUnix) message.msg_controllen = sizeof(control);
    const ssize_t bytes = recvmsg(is_reply ? server : client, &message, MSG_CMSG_CLOEXEC);
    if (bytes <= 0) return;
    data.iov_len = bytes;
    int passed = -1;
    if (message.msg_controllen > 0) std::memcpy(&passed, control + CMSG_LEN(0), sizeof(passed));
    const absl::Cleanup close_passed = [passed] {
      if (passed >= 0) close(passed);
    };
    if (!is_reply) sent_bytes_ += bytes;
    if (!is_reply && broken_.exchange(false)) return;
    const bool ran = std::string_view(buffer, bytes).find("\003cpu") != std::string_view::npos;
    if (is_reply && ran && armed_.exchange(false)) {
      ++lost_replies_;
      return;
    }
    if (sendmsg(is_reply ? client : server, &message, MSG_NOSIGNAL) != bytes) return;
  }
}

}  // namespace tensormill::client
