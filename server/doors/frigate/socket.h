// A ROUTER socket of libzmq's, seen as connections that come, send requests and go. It is a
// module of its own, so that a server with this door shut does not load libzmq.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/memory/file.h"

namespace tensormill::frigate {

// Bytes in libzmq's own memory. Any thread may hold them.
struct Frame {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// The frames that lead a reply back to its caller.
using Envelope = std::vector<std::string>;

// For one thread at a time.
class Socket {
 public:
  // A connection's number is used again once it has left.
  class Handler {
   public:
    virtual ~Handler() = default;

    virtual void OnConnect(int connection) = 0;
    // `envelope` is empty if the message did not come as a REQ socket sends it.
    virtual void OnMessage(int connection, Envelope envelope, std::vector<Frame> body) = 0;
    virtual void OnLeave(int connection) = 0;
    virtual void OnTurnedAway() = 0;
  };

  // `peers` are addresses or CIDR blocks, and none admits all. A frame of over `max_frame_bytes`
  // ends its connection.
  using Open = absl::StatusOr<std::unique_ptr<Socket>>(const std::vector<std::string>& peers,
                                                       int64_t max_frame_bytes);
  // Waits briefly for the replies that are on their way.
  virtual ~Socket() = default;

  // Takes over sockets that listen already, and do not block.
  virtual absl::Status Accept(std::vector<File> listeners, bool is_unix) = 0;

  // Waits until something has happened or `other` is readable, and tells `handler` what has.
  virtual void Poll(int other, std::chrono::milliseconds timeout, Handler& handler) = 0;
  // Never waits. The reply is lost if its caller has left, or does not read.
  virtual void Send(const Envelope& envelope, std::span<const std::string_view> body) = 0;
  // The connection leaves soon.
  virtual void End(int connection) = 0;
};

// The module's one symbol, which is a `Socket::Open* const`.
inline constexpr const char* kOpenSymbol = "tensormill_open_zmq_socket";

}  // namespace tensormill::frigate
