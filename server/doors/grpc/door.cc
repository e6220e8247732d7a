#include "server/doors/grpc/door.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"
#include "kernels/core/status_macros.h"
#include "server/doors/grpc/heap_watcher.h"
#include "server/doors/grpc/services.h"
#include "server/doors/grpc/transport.h"

namespace tensormill::grpc_door {
namespace {

constexpr int kFreePollers = 2;

// docs/architecture.md gives the reason for each of these.
void Tune(grpc::ServerBuilder& builder, const Door::Options& options,
          const AdmissionOptions& limits) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.max_message_bytes));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, options.bdp_probe ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (options.max_connection_seconds > 0) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        std::max(static_cast<int>(options.max_connection_seconds * 1000), 1));
  }
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  grpc::ResourceQuota quota;
  quota.Resize(limits.transport_quota_bytes);
  quota.SetMaxThreads(kMaxBlockingThreads);
  builder.SetResourceQuota(quota);
}

std::shared_ptr<grpc::ServerCredentials> TlsCredentials(const access::Tls& tls) {
  grpc::SslServerCredentialsOptions options(
      tls.ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                     : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.ca;
  options.pem_key_cert_pairs = {{tls.key, tls.cert}};
  return grpc::SslServerCredentials(options);
}

class GrpcDoor final : public Door {
 public:
  GrpcDoor(service::Service& service, service::kserve::KServe& kserve) : service_(service) {
    services_.push_back(MakeTensorService(service));
    services_.push_back(MakeKServeService(service, kserve));
    services_.push_back(MakePredictionService(service, kserve));
    services_.push_back(MakeModelService(service, kserve));
    services_.push_back(MakeHealthService(service, ServiceNames()));
    services_.push_back(MakeReflectionService(service, ServiceNames()));
  }

  absl::Status Start(const Options& options) {
    grpc::ServerBuilder builder;
    Tune(builder, options, service_.engine().admission().options());
    for (const auto& one : services_) builder.RegisterService(one.get());
    if (!options.tls.cert.empty()) {
      tls_acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          TlsCredentials(options.tls));
    }
    transport_.emplace(builder.AddCompletionQueue(), service_);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC has failed to start");
    for (const auto& one : services_) transport_->Serve(one->raw_methods());
    transport_->StartThreads(options.working_threads + kFreePollers);
    heap_watcher_.emplace(service_.engine());
    return absl::OkStatus();
  }

  void AdoptUnix(int descriptor) override {
    service_.engine().admission().read_gate().Forget(Connection::NameOf(descriptor));
    grpc::AddInsecureChannelFromFd(server_.get(), descriptor);
  }

  void AdoptTcp(int descriptor, int listener) override {
    if (tls_acceptor_ == nullptr) return AdoptUnix(descriptor);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
        .listener_fd = listener, .fd = descriptor};
    tls_acceptor_->HandleNewConnection(&connection);
  }

  void Tick() override { transport_->Tick(); }

  void Close() override {
    heap_watcher_.reset();
    // gRPC would wait for idle clients to acknowledge, which they may never do.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }

 private:
  std::vector<std::string> ServiceNames() const {
    std::vector<std::string> names;
    names.reserve(services_.size());
    for (const auto& one : services_) names.push_back(one->name());
    return names;
  }

  service::Service& service_;
  // Each of these uses the ones before it.
  std::vector<std::unique_ptr<Methods>> services_;
  std::optional<Transport> transport_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<HeapWatcher> heap_watcher_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Door>> Door::Open(service::Service& service,
                                                 service::kserve::KServe& kserve,
                                                 const Options& options) {
  auto door = std::make_unique<GrpcDoor>(service, kserve);
  TM_RETURN_IF_ERROR(door->Start(options));
  return door;
}

}  // namespace tensormill::grpc_door
