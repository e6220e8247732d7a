// The gRPC services. Tensors pass through raw methods; the rest are plain blocking ones.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "grpcpp/impl/service_type.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/raw_method.h"

namespace tensormill::rpc {

inline constexpr int kMaxBlockingThreads = 512;

// The first line of each blocking method that needs the token.
#define TM_REQUIRE_TOKEN(core, context)                                               \
  if (const absl::Status tm_status = (core).guard.Check(*(context)); !tm_status.ok()) \
  return ToGrpc(tm_status)

struct Service {
  std::unique_ptr<grpc::Service> service;
  std::span<const RawMethod> raw_methods;  // owned by `service`
};

// What GetServerInfo tells beside the engine's state.
struct ServerFacts {
  struct UnusedBackend {
    std::string name;
    std::string reason;
  };

  std::vector<UnusedBackend> unused_backends;
  int64_t max_message_bytes;
};

Service MakeTensorService(const Core& core, ServerFacts facts);
Service MakeKServeService(const Core& core);
Service MakeHealthService(const Core& core);

}  // namespace tensormill::rpc
