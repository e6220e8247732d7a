// One message to a packet, for both ends of a worker's socket.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <string>

#include "network_worker.pb.h"

namespace tensormill::networks {

inline int64_t AlignInBuffer(int64_t offset) { return (offset + 63) / 64 * 64; }

inline bool SendPacket(int socket, const google::protobuf::MessageLite& message) {
  const std::string bytes = message.SerializeAsString();
  return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

inline bool SendGreeting() {
  wire::Reply greeting;
  greeting.set_remark("started");
  return SendPacket(wire::SOCKET, greeting);
}

// False once the other end has gone. No message is empty, since that reads the same.
inline bool ReceivePacket(int socket, google::protobuf::MessageLite& message) {
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC));
  if (size <= 0) return false;
  std::string bytes(size, '\0');
  return recv(socket, bytes.data(), bytes.size(), 0) == size && message.ParseFromString(bytes);
}

}  // namespace tensormill::networks
