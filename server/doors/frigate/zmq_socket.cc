// A ROUTER hides its connections. Its monitor tells of them by their descriptors, and each message
// has the descriptor that it came from. libzmq's thread reports a connection before it reads from
// it, and reports its end before it closes it.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/frigate/socket.h"
#include "zmq.hpp"

namespace tensormill::frigate {
namespace {

constexpr const char* kMonitorEndpoint = "inproc://monitor";
constexpr size_t kMaxFrames = 8;  // that are kept of one message
constexpr size_t kMaxEnvelopeFrameBytes = 255;

absl::Status LibraryError(const zmq::error_t& error) {
  return absl::UnavailableError(absl::StrCat("--frigate-detector: libzmq: ", error.what()));
}

// libzmq refuses other peers before it reads from them. It compares addresses of one family only,
// and an IPv6 listener sees an IPv4 peer as ::ffff:ADDRESS, so such a block is added in both forms.
absl::Status AdmitPeer(zmq::socket_t& router, const std::string& block) {
  const size_t slash = block.find('/');
  const std::string address = block.substr(0, slash);
  in6_addr parsed{};
  const bool is_ipv4 = inet_pton(AF_INET, address.c_str(), &parsed) == 1;
  const uint32_t all_bits = is_ipv4 ? 32 : 128;
  uint32_t bits = all_bits;
  if ((!is_ipv4 && inet_pton(AF_INET6, address.c_str(), &parsed) != 1) ||
      (slash != std::string::npos && !absl::SimpleAtoi(block.substr(slash + 1), &bits)) ||
      bits > all_bits) {
    return Invalid("--frigate-peers has ", Quoted(block),
                   ", expected an address or a block, such as 192.168.1.20 or 192.168.1.0/24");
  }
  const auto add = [&](bool ipv6, const std::string& filter) {
    router.set(zmq::sockopt::ipv6, ipv6);
    router.set(zmq::sockopt::array_option<ZMQ_TCP_ACCEPT_FILTER>(), filter);
  };
  add(!is_ipv4, absl::StrCat(address, "/", bits));
  if (is_ipv4) add(true, absl::StrCat("::ffff:", address, "/", 96 + bits));
  return absl::OkStatus();
}

class ZmqSocket final : public Socket {
 public:
  // libzmq's thread would wait for ever to report an event that has no reader.
  ~ZmqSocket() override { zmq_socket_monitor(router_.handle(), nullptr, 0); }

  absl::Status Configure(const std::vector<std::string>& peers, int64_t max_frame_bytes);
  absl::Status Accept(std::vector<File> listeners, bool is_unix) override;
  void Poll(int other, std::chrono::milliseconds timeout, Handler& handler) override;
  void Send(const Envelope& envelope, std::span<const std::string_view> body) override;
  void End(int connection) override;

 private:
  void ReadEvents(Handler& handler);
  void ReadMessage(Handler& handler);

  zmq::context_t context_;
  zmq::socket_t events_{context_, zmq::socket_type::pair};
  zmq::socket_t router_{context_, zmq::socket_type::router};
  std::map<int, std::string> routing_ids_;  // by descriptor; empty until the first message
  std::map<int, File> ending_;              // by descriptor, a duplicate of it
};

absl::StatusOr<std::unique_ptr<Socket>> OpenZmqSocket(const std::vector<std::string>& peers,
                                                      int64_t max_frame_bytes) {
  try {
    auto socket = std::make_unique<ZmqSocket>();
    TM_RETURN_IF_ERROR(socket->Configure(peers, max_frame_bytes));
    return socket;
  } catch (const zmq::error_t& error) {
    return LibraryError(error);
  }
}

absl::Status ZmqSocket::Configure(const std::vector<std::string>& peers, int64_t max_frame_bytes) {
  router_.set(zmq::sockopt::maxmsgsize, max_frame_bytes);
  router_.set(zmq::sockopt::rcvhwm, 1);
  // libzmq learns only now and then how many replies have left, so 1 would lose some.
  router_.set(zmq::sockopt::sndhwm, 64);
  router_.set(zmq::sockopt::linger, 500);
  // A host that loses power says nothing, and would keep its place and its model.
  router_.set(zmq::sockopt::tcp_keepalive, 1);
  router_.set(zmq::sockopt::tcp_keepalive_idle, 30);
  router_.set(zmq::sockopt::tcp_keepalive_intvl, 10);
  for (const std::string& block : peers) TM_RETURN_IF_ERROR(AdmitPeer(router_, block));

  constexpr int kEvents = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_ACCEPT_FAILED | ZMQ_EVENT_DISCONNECTED;
  if (zmq_socket_monitor(router_.handle(), kMonitorEndpoint, kEvents) != 0) throw zmq::error_t();
  events_.set(zmq::sockopt::rcvhwm, 0);
  events_.connect(kMonitorEndpoint);
  return absl::OkStatus();
}

// Left to itself, libzmq would delete whatever has the path, even another server's socket. Given a
// descriptor, it goes only by the endpoint's scheme.
absl::Status ZmqSocket::Accept(std::vector<File> listeners, bool is_unix) {
  try {
    for (File& listener : listeners) {
      router_.set(zmq::sockopt::use_fd, listener.Release());
      router_.bind(is_unix ? "ipc://given" : "tcp://127.0.0.1:0");
    }
    return absl::OkStatus();
  } catch (const zmq::error_t& error) {
    return LibraryError(error);
  }
}

void ZmqSocket::Poll(int other, std::chrono::milliseconds timeout, Handler& handler) {
  zmq_pollitem_t items[] = {{.socket = router_.handle(), .events = ZMQ_POLLIN},
                            {.socket = events_.handle(), .events = ZMQ_POLLIN},
                            {.fd = other, .events = ZMQ_POLLIN}};
  zmq_poll(items, std::size(items), ending_.empty() ? timeout.count() : 0);
  if (items[0].revents != 0) ReadMessage(handler);
  if (items[1].revents != 0 || !ending_.empty()) ReadEvents(handler);
}

void ZmqSocket::ReadEvents(Handler& handler) {
  // Asking for the socket's state makes it look for events, which a mere read may put off.
  while ((events_.get(zmq::sockopt::events) & ZMQ_POLLIN) != 0) {
    zmq::message_t event;
    zmq::message_t endpoint;
    if (!events_.recv(event) || !events_.recv(endpoint)) break;
    uint16_t kind = 0;
    int descriptor = 0;
    std::memcpy(&kind, event.data(), sizeof(kind));
    std::memcpy(&descriptor, event.data<char>() + sizeof(kind), sizeof(descriptor));
    if (kind == ZMQ_EVENT_ACCEPT_FAILED) {
      handler.OnTurnedAway();
    } else if (kind == ZMQ_EVENT_ACCEPTED) {
      routing_ids_[descriptor].clear();
      handler.OnConnect(descriptor);
    } else if (routing_ids_.erase(descriptor) > 0) {
      ending_.erase(descriptor);
      handler.OnLeave(descriptor);
    }
  }
  // No end has been reported for these, so each duplicate was made of that very connection.
  for (const auto& [descriptor, duplicate] : ending_) shutdown(duplicate.descriptor(), SHUT_RDWR);
  ending_.clear();
}

void ZmqSocket::ReadMessage(Handler& handler) {
  std::vector<Frame> frames;
  int connection = -1;
  for (bool more = true; more;) {
    const auto part = std::make_shared<zmq::message_t>();
    if (!router_.recv(*part, zmq::recv_flags::dontwait)) return;
    more = part->more();
    if (!more) connection = zmq_msg_get(part->handle(), ZMQ_SRCFD);
    if (frames.size() < kMaxFrames) frames.push_back({part->to_string_view(), part});
  }
  ReadEvents(handler);
  const auto known = routing_ids_.find(connection);
  if (known == routing_ids_.end()) return;  // it has left
  // The last message of one that has left can come after another has got its descriptor.
  if (!known->second.empty() && known->second != frames.front().bytes) {
    handler.OnLeave(connection);
    handler.OnConnect(connection);
  }
  known->second = frames.front().bytes;

  Envelope envelope;
  for (auto frame = frames.begin();
       frame != frames.end() && frame->bytes.size() <= kMaxEnvelopeFrameBytes; ++frame) {
    if (!envelope.emplace_back(frame->bytes).empty()) continue;
    return handler.OnMessage(connection, std::move(envelope), {frame + 1, frames.end()});
  }
  handler.OnMessage(connection, {}, {});
}

void ZmqSocket::Send(const Envelope& envelope, std::span<const std::string_view> body) {
  void* const router = router_.handle();
  for (const std::string& frame : envelope) {
    zmq_send(router, frame.data(), frame.size(), ZMQ_DONTWAIT | ZMQ_SNDMORE);
  }
  for (const std::string_view& frame : body) {
    zmq_send(router, frame.data(), frame.size(),
             ZMQ_DONTWAIT | (&frame == &body.back() ? 0 : ZMQ_SNDMORE));
  }
}

void ZmqSocket::End(int connection) {
  ending_.try_emplace(connection, fcntl(connection, F_DUPFD_CLOEXEC, 0));
}

}  // namespace

extern "C" Socket::Open* const tensormill_open_zmq_socket = OpenZmqSocket;

}  // namespace tensormill::frigate
