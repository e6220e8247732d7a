// What the socket under a call tells. The server accepts connections itself and hands gRPC their
// descriptors, which gRPC 1.51 keeps open for as long as a call on them exists. Much later versions
// close one sooner, so that its number could by then be another caller's.
#pragma once

#include <cstdint>
#include <string>

#include "grpcpp/server_context.h"
#include "server/memory/peer.h"

namespace tensormill::grpc_door {

// Valid while its call exists.
class Connection {
 public:
  // The `name` of a connection that was handed over as this descriptor.
  static std::string NameOf(int descriptor);

  Connection() = default;
  explicit Connection(const grpc::ServerContext& context);

  // No other open connection has it.
  const std::string& name() const { return name_; }
  Peer ReadPeer() const { return tensormill::ReadPeer(descriptor_); }
  // Received, and not yet taken by gRPC. With TLS, which hides the descriptor, it is 0.
  int64_t UnreadBytes() const;

 private:
  std::string name_;
  int descriptor_ = -1;
};

}  // namespace tensormill::grpc_door
