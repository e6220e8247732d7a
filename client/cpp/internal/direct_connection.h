// One connection of the direct protocol, with what the server holds for it.
//
// A request's segments are attached just ahead of it. One that comes a second time is prepared
// beside its RUN, and goes by number once the server has agreed. So neither costs a round trip.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "client/cpp/client.h"
#include "client/cpp/internal/encoding.h"
#include "client/cpp/internal/frame_socket.h"
#include "client/cpp/internal/numbering.h"
#include "client/cpp/internal/reply.h"

namespace tensormill::client::internal {

// Replies come in the order of the requests. Destroying it cancels them. Not thread-safe.
class DirectConnection {
 public:
  using Others = FrameSocket::Others;

  // Null if the other end speaks only gRPC.
  static absl::StatusOr<std::unique_ptr<DirectConnection>> Open(const ClientOptions& options,
                                                                uint64_t generation,
                                                                absl::Time deadline);

  // The pool's generation when it was opened.
  uint64_t generation() const { return generation_; }
  bool passes_descriptors() const { return passes_descriptors_; }
  FrameSocket& socket() { return *socket_; }
  // How many requests have been sent and not received.
  size_t pending() const { return pending_; }

  // Each that succeeds is owed one Receive.
  Outcome Send(const RequestState& request, const Routing& routing, absl::Time deadline,
               Others others = {});
  Outcome Receive(Reply& reply, absl::Time deadline, Others others = {});
  // Any other call, with nothing pending. `reply` gets the body.
  Outcome Ask(direct::Kind kind, std::string_view request, std::string& reply, absl::Time deadline);

  // Whether the server holds a segment that this process has dropped.
  bool HoldsDropped();
  // With nothing pending, has the server let those go. The connection ends if that takes long.
  void DetachDropped();

 private:
  DirectConnection(std::unique_ptr<FrameSocket> socket, uint64_t generation)
      : socket_(std::move(socket)), generation_(generation) {}

  absl::Status Greet(const ClientOptions& options, absl::Time deadline);
  // Adds a frame's header to `unsent_`.
  void Begin(direct::Kind kind, uint16_t number, size_t body_bytes);
  // Writes `unsent_`, and then `rest`.
  absl::Status Flush(const Pieces& rest, int descriptor, absl::Time deadline, Others others);
  absl::Status Attach(const Location& location, absl::Time deadline, Others others);
  void QueueDetaches();
  // The number of a request that is prepared, or else 0. It may queue the PREPARE for next time.
  uint16_t FindPrepared(const std::string& bytes);
  Outcome SendPrepared(uint16_t number, const Routing& routing, absl::Time deadline, Others others);
  // Sends a request behind what is queued, unless it is too long.
  Outcome SendFrame(direct::Kind kind, uint16_t number, const Pieces& body, absl::Time deadline,
                    Others others);
  // Reads up to the reply of the next frame that is not a PREPARE, an ATTACH or a DETACH.
  Outcome Await(ReplyFrame& frame, direct::Kind& kind, absl::Time deadline, Others others);

  const std::unique_ptr<FrameSocket> socket_;
  const uint64_t generation_;
  bool passes_descriptors_ = false;
  int64_t max_body_bytes_ = 0;

  std::string unsent_;
  std::deque<direct::RequestHeader> unanswered_;
  size_t pending_ = 0;
  bool closing_ = false;  // whether the server has said that none of those has run

  Numbering<std::string, direct::kMaxPrepared> prepared_;
  std::array<int, direct::kMaxPrepared + 1> preparing_ = {};  // unanswered PREPAREs, by number
  std::bitset<direct::kMaxPrepared + 1> unpreparable_;        // whether the last PREPARE failed
  std::array<size_t, 256> seen_ = {};  // hashes of recent requests that are not prepared
  Numbering<uint64_t, direct::kMaxAttached> attached_;  // by Segment::id()
  std::map<uint16_t, std::weak_ptr<Segment>> segments_;
  absl::Status refusal_;  // of the last ATTACH that failed
  uint64_t drops_checked_ = 0;
};

}  // namespace tensormill::client::internal
