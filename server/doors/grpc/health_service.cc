// gRPC's built-in health service starts polling threads of its own, which would take events from
// the transport's, and reflection cannot describe it.
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/core/text.h"
#include "server/doors/grpc/services.h"

namespace tensormill::grpc_door {
namespace {

using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class HealthService final : public Health::WithStreamedUnaryMethod_Check<Health::Service> {
 public:
  explicit HealthService(const service::Service& service) : service_(service) {}

  // A call with no message asks about the whole server, since HAProxy's checks can send none.
  grpc::Status StreamedCheck(
      grpc::ServerContext* /*context*/,
      grpc::ServerUnaryStreamer<HealthCheckRequest, HealthCheckResponse>* call) override {
    HealthCheckRequest request;
    call->Read(&request);
    HealthCheckResponse reply;
    reply.set_status(StatusOf(request.service(), service_.ready));
    if (reply.status() == HealthCheckResponse::SERVICE_UNKNOWN) {
      return {grpc::StatusCode::NOT_FOUND, "service " + Quoted(request.service()) + " is unknown"};
    }
    call->Write(reply);
    return grpc::Status::OK;
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* writer) override {
    // Each watcher holds a thread, and some must be left for Check.
    const absl::Cleanup leave = [this] { --watchers_; };
    if (++watchers_ > kMaxBlockingThreads / 2) {
      return {grpc::StatusCode::RESOURCE_EXHAUSTED, "too many callers are watching; use Check"};
    }
    std::optional<HealthCheckResponse> sent;
    while (!context->IsCancelled()) {
      const bool running = service_.running;
      const HealthCheckResponse::ServingStatus status =
          StatusOf(request->service(), service_.ready);
      if (!sent || sent->status() != status) {
        sent.emplace().set_status(status);
        writer->Write(*sent);
      }
      if (!running) break;
      // The blocking API has no way to wait for a cancellation.
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    return grpc::Status::OK;
  }

 private:
  static HealthCheckResponse::ServingStatus StatusOf(const std::string& service, bool serving) {
    if (!service.empty() && service != "tensormill.v1.TensorService" &&
        service != "inference.GRPCInferenceService") {
      return HealthCheckResponse::SERVICE_UNKNOWN;
    }
    return serving ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }

  const service::Service& service_;
  std::atomic<int> watchers_ = 0;
};

}  // namespace

GrpcService MakeHealthService(const service::Service& service) {
  return GrpcService(std::make_unique<HealthService>(service));
}

}  // namespace tensormill::grpc_door
