// What passes between the transport and a service: one request's bytes, and where to answer.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/status.h"
#include "server/engine/request.h"

namespace tensormill::rpc {

inline constexpr int kMaxStreamRequests = 32;

struct Ticket {
  uint64_t sequence = 0;      // within the call
  bool out_of_order = false;  // whether the reply may pass earlier ones
};

// Thread-safe. Each request gets one Reply or, on a unary call only, one Fail.
class Replier {
 public:
  virtual ~Replier() = default;

  // The request has its place, so the next may be read. Optional, and may race with the reply.
  virtual void Accept(Ticket ticket, int64_t reply_bytes) = 0;
  // May take `reply`'s contents.
  virtual void Reply(Ticket ticket, grpc::ByteBuffer& reply) = 0;
  virtual void Fail(const absl::Status& status) = 0;
};

// Passed by reference: a ByteBuffer cannot be moved, and a copy would keep the message's memory.
struct Exchange {
  grpc::ByteBuffer message;
  std::shared_ptr<Replier> replier;  // keeps `patience` valid
  Ticket ticket;
  bool on_stream = false;
  Peer peer;
  Patience patience;
  Clock::time_point arrival;
  Clock::time_point admission;  // when reading began
};

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace tensormill::rpc
