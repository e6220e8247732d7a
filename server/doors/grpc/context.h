// Between gRPC's terms for a call and the service's.
#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "grpcpp/server_context.h"
#include "server/doors/grpc/connection.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline Peer PeerOf(const grpc::ServerContext& context) { return Connection(context).ReadPeer(); }

inline Clock::time_point DeadlineOf(const grpc::ServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Deadline::kNever;
}

inline absl::Status Authenticate(const service::Service& service,
                                 const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return service.Authenticate(std::nullopt);
  return service.Authenticate(std::string_view(header->second.data(), header->second.size()));
}

// For a blocking method, to ask while it waits.
inline auto StillWanted(const grpc::ServerContext& context) {
  return [&context] {
    const std::atomic<bool> cancelled = context.IsCancelled();
    absl::Status status = Deadline{.time = DeadlineOf(context)}.Check();
    status.Update(Deadline{.cancelled = &cancelled}.Check());
    return status;
  };
}

}  // namespace tensormill::grpc_door
