// A direct connection to a service, with no listener and no door.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>

#include "server/doors/direct/connection.h"

namespace tensormill::direct {

inline std::string Frame(Kind kind, uint16_t number = 0, const std::string& body = "") {
  const RequestHeader header{static_cast<uint32_t>(body.size()), kind, number};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + body;
}

inline std::string Hello() {
  return std::string(kGreeting) + Frame(Kind::kHello, kProtocolVersion);
}

class DirectPeer {
 public:
  explicit DirectPeer(service::Service& service, std::array<int, 2> ends = SocketPair())
      : socket_(ends[0]),
        spinner_(service.engine(), 2),
        connection_(File(ends[1]), service, spinner_) {}
  ~DirectPeer() { connection_.Abort(); }

  Connection& connection() { return connection_; }
  const File& socket() const { return socket_; }

  void Send(std::string_view bytes, int descriptor = -1) const {
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    if (descriptor >= 0) {
      message.msg_control = control;
      message.msg_controllen = sizeof(control);
      cmsghdr* rights = CMSG_FIRSTHDR(&message);
      *rights = {
          .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
    }
    sendmsg(socket_.descriptor(), &message, MSG_NOSIGNAL);
  }

  // Exactly this many, or fewer at the connection's end.
  std::string Read(size_t bytes) const {
    std::string data(bytes, '\0');
    data.resize(bytes == 0 ? 0
                           : std::max<ssize_t>(
                                 recv(socket_.descriptor(), data.data(), bytes, MSG_WAITALL), 0));
    return data;
  }

  // False at the connection's end.
  bool Receive(ReplyHeader& header, std::string& body) const {
    if (Read(sizeof(header)).copy(reinterpret_cast<char*>(&header), sizeof(header)) !=
        sizeof(header))
      return false;
    body = Read(header.body_bytes);
    return body.size() == header.body_bytes;
  }

 private:
  static std::array<int, 2> SocketPair() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    return ends;
  }

  const File socket_;
  Spinner spinner_;
  Connection connection_;
  std::jthread thread_{[this] { connection_.Serve(); }};
};

}  // namespace tensormill::direct
