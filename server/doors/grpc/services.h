// The gRPC services. Tensors pass through raw methods; the rest are plain blocking ones.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "grpcpp/impl/service_type.h"
#include "server/doors/grpc/context.h"
#include "server/doors/grpc/raw_method.h"
#include "server/service/kserve/service.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

inline constexpr int kMaxBlockingThreads = 512;

struct GrpcService {
  template <typename Implementation>
  explicit GrpcService(std::unique_ptr<Implementation> made) {
    if constexpr (requires { made->raw_methods(); }) raw_methods = made->raw_methods();
    service = std::move(made);
  }

  std::unique_ptr<grpc::Service> service;
  std::span<const RawMethod> raw_methods;  // owned by `service`
};

GrpcService MakeTensorService(service::Service& service);
GrpcService MakeKServeService(service::Service& service, service::kserve::KServe& kserve);
GrpcService MakeHealthService(const service::Service& service);

}  // namespace tensormill::grpc_door
