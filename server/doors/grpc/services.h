// The gRPC services. Tensors pass through raw methods; the rest are plain blocking ones.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/doors/grpc/context.h"
#include "server/doors/grpc/methods.h"
#include "server/service/kserve/service.h"
#include "server/service/service.h"

namespace tensormill::grpc_door {

inline constexpr int kMaxBlockingThreads = 512;

std::unique_ptr<Methods> MakeTensorService(service::Service& service);
std::unique_ptr<Methods> MakeKServeService(service::Service& service,
                                           service::kserve::KServe& kserve);
// These two are TensorFlow Serving's.
std::unique_ptr<Methods> MakePredictionService(service::Service& service,
                                               const service::kserve::KServe& kserve);
std::unique_ptr<Methods> MakeModelService(service::Service& service,
                                          const service::kserve::KServe& kserve);
// `names` are those of the services that each tells about.
std::unique_ptr<Methods> MakeHealthService(const service::Service& service,
                                           std::vector<std::string> names);
std::unique_ptr<Methods> MakeReflectionService(const service::Service& service,
                                               std::vector<std::string> names);

}  // namespace tensormill::grpc_door
