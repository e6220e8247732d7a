#include "inference/kserve.grpc.pb.h"
#include "server/doors/grpc/services.h"

namespace tensormill::grpc_door {
namespace {

class KServeService final : public WithRawMethods<inference::GRPCInferenceService> {
 public:
  using Context = grpc::ServerContext;

  KServeService(service::Service& service, service::kserve::KServe& kserve)
      : service_(service), kserve_(kserve) {
    ServeRaw("ModelInfer", [&kserve](service::Wire wire, const Peer& peer) {
      return kserve.DecodeInfer(wire, peer, /*on_stream=*/false);
    });
    ServeRaw("ModelStreamInfer", [&kserve](service::Wire wire, const Peer& peer) {
      return kserve.DecodeInfer(wire, peer, /*on_stream=*/true);
    });
  }

  grpc::Status ServerLive(Context* /*context*/, const inference::ServerLiveRequest* /*request*/,
                          inference::ServerLiveResponse* reply) override {
    reply->set_live(true);
    return grpc::Status::OK;
  }

  grpc::Status ServerReady(Context* /*context*/, const inference::ServerReadyRequest* /*request*/,
                           inference::ServerReadyResponse* reply) override {
    reply->set_ready(service_.ready);
    return grpc::Status::OK;
  }

  grpc::Status ModelReady(Context* context, const inference::ModelReadyRequest* request,
                          inference::ModelReadyResponse* reply) override {
    return Authenticated(service_, *context, [&] { return kserve_.ModelReady(*request, *reply); });
  }

  grpc::Status ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                              inference::ServerMetadataResponse* reply) override {
    return Authenticated(service_, *context, [&] { return kserve_.ServerMetadata(*reply); });
  }

  grpc::Status ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                             inference::ModelMetadataResponse* reply) override {
    return Authenticated(service_, *context,
                         [&] { return kserve_.ModelMetadata(*request, *reply); });
  }

  grpc::Status ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                           inference::ModelConfigResponse* reply) override {
    return Authenticated(service_, *context, [&] { return kserve_.ModelConfig(*request, *reply); });
  }

  grpc::Status ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                               inference::ModelStatisticsResponse* reply) override {
    return Authenticated(service_, *context,
                         [&] { return kserve_.ModelStatistics(*request, *reply); });
  }

  grpc::Status RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                               inference::RepositoryIndexResponse* reply) override {
    return Authenticated(service_, *context,
                         [&] { return kserve_.RepositoryIndex(*request, *reply); });
  }

  grpc::Status RepositoryModelLoad(Context* context,
                                   const inference::RepositoryModelLoadRequest* request,
                                   inference::RepositoryModelLoadResponse* /*reply*/) override {
    return Authenticated(service_, *context, [&] {
      return kserve_.RepositoryModelLoad(*request, [&] { return CheckStillWanted(*context); });
    });
  }

  grpc::Status RepositoryModelUnload(Context* context,
                                     const inference::RepositoryModelUnloadRequest* request,
                                     inference::RepositoryModelUnloadResponse* /*reply*/) override {
    return Authenticated(service_, *context, [&] {
      return kserve_.RepositoryModelUnload(*request, [&] { return CheckStillWanted(*context); });
    });
  }

  grpc::Status SystemSharedMemoryRegister(
      Context* context, const inference::SystemSharedMemoryRegisterRequest* request,
      inference::SystemSharedMemoryRegisterResponse* /*reply*/) override {
    return Authenticated(service_, *context, [&] {
      return kserve_.SystemSharedMemoryRegister(*request, PeerOf(*context));
    });
  }

  grpc::Status SystemSharedMemoryStatus(
      Context* context, const inference::SystemSharedMemoryStatusRequest* request,
      inference::SystemSharedMemoryStatusResponse* reply) override {
    return Authenticated(service_, *context, [&] {
      return kserve_.SystemSharedMemoryStatus(*request, PeerOf(*context), *reply);
    });
  }

  grpc::Status SystemSharedMemoryUnregister(
      Context* context, const inference::SystemSharedMemoryUnregisterRequest* request,
      inference::SystemSharedMemoryUnregisterResponse* /*reply*/) override {
    return Authenticated(service_, *context, [&] {
      return kserve_.SystemSharedMemoryUnregister(*request, PeerOf(*context));
    });
  }

  grpc::Status CudaSharedMemoryUnregister(
      Context* context, const inference::CudaSharedMemoryUnregisterRequest* /*request*/,
      inference::CudaSharedMemoryUnregisterResponse* /*reply*/) override {
    return Authenticated(service_, *context, absl::OkStatus);
  }

 private:
  service::Service& service_;
  service::kserve::KServe& kserve_;
};

}  // namespace

GrpcService MakeKServeService(service::Service& service, service::kserve::KServe& kserve) {
  return GrpcService(std::make_unique<KServeService>(service, kserve));
}

}  // namespace tensormill::grpc_door
