// gRPC's built-in health service starts polling threads of its own, which would take events from
// the transport's, and reflection cannot describe it.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/grpc/services.h"

namespace tensormill::grpc_door {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class Health {
 public:
  Health(const service::Service& service, const Methods& methods, std::vector<std::string> names)
      : service_(service), methods_(methods), names_(std::move(names)) {}

  absl::Status Check(Methods::Stream& call) const {
    TM_ASSIGN_OR_RETURN(const std::string name, ReadName(call));
    HealthCheckResponse reply;
    reply.set_status(StatusOf(name));
    if (reply.status() == HealthCheckResponse::SERVICE_UNKNOWN)
      return absl::NotFoundError("service " + Quoted(name) + " is unknown");
    call.Write(reply);
    return absl::OkStatus();
  }

  absl::Status Watch(const grpc::ServerContext& context, Methods::Stream& call) {
    // Each watcher holds a thread, and some must be left for Check.
    const absl::Cleanup leave = [this] { --watchers_; };
    if (++watchers_ > kMaxBlockingThreads / 2)
      return absl::ResourceExhaustedError("too many callers are watching; use Check");
    TM_ASSIGN_OR_RETURN(const std::string name, ReadName(call));
    std::optional<HealthCheckResponse> sent;
    while (!context.IsCancelled()) {
      const bool running = service_.running;
      const HealthCheckResponse::ServingStatus status = StatusOf(name);
      if (!sent || sent->status() != status) {
        sent.emplace().set_status(status);
        call.Write(*sent);
      }
      if (!running) break;
      // The blocking API has no way to wait for a cancellation.
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    return absl::OkStatus();
  }

 private:
  // A call with no message asks about the whole server, since HAProxy's checks can send none.
  absl::StatusOr<std::string> ReadName(Methods::Stream& call) const {
    HealthCheckRequest request;
    if (grpc::ByteBuffer bytes; call.Read(&bytes))
      TM_RETURN_IF_ERROR(methods_.Parse(bytes, request));
    return request.service();
  }

  HealthCheckResponse::ServingStatus StatusOf(const std::string& name) const {
    if (!name.empty() && std::ranges::count(names_, name) == 0)
      return HealthCheckResponse::SERVICE_UNKNOWN;
    return service_.ready ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }

  const service::Service& service_;
  const Methods& methods_;
  const std::vector<std::string> names_;
  std::atomic<int> watchers_ = 0;
};

}  // namespace

std::unique_ptr<Methods> MakeHealthService(const service::Service& service,
                                           std::vector<std::string> names) {
  auto methods = std::make_unique<Methods>(service, "grpc.health.v1.Health");
  const auto health = std::make_shared<Health>(service, *methods, std::move(names));
  methods->ServeStream("Check", [health](grpc::ServerContext& /*context*/, Methods::Stream& call) {
    return health->Check(call);
  });
  methods->ServeStream("Watch", [health](grpc::ServerContext& context, Methods::Stream& call) {
    return health->Watch(context, call);
  });
  return methods;
}

}  // namespace tensormill::grpc_door
