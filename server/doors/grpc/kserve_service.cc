#include "server/doors/grpc/services.h"

namespace tensormill::grpc_door {
namespace {

using service::kserve::KServe;
using CallContext = const grpc::ServerContext&;

// For a method that depends on nothing but its request.
template <typename Request, typename Reply>
auto Plain(const KServe& kserve, absl::Status (KServe::*method)(const Request&, Reply&) const) {
  return [&kserve, method](CallContext /*context*/, const Request& request, Reply& reply) {
    return (kserve.*method)(request, reply);
  };
}

template <typename Request, typename Reply>
auto Always(const absl::Status& status) {
  return [status](CallContext /*context*/, const Request& /*request*/, Reply& /*reply*/) {
    return status;
  };
}

void ServeServerCalls(Methods& methods, const service::Service& service, const KServe& kserve) {
  methods.Serve(
      "ServerLive",
      [](CallContext /*context*/, const inference::ServerLiveRequest& /*request*/,
         inference::ServerLiveResponse& reply) {
        reply.set_live(true);
        return absl::OkStatus();
      },
      Methods::Token::kNotNeeded);
  methods.Serve(
      "ServerReady",
      [&](CallContext /*context*/, const inference::ServerReadyRequest& /*request*/,
          inference::ServerReadyResponse& reply) {
        reply.set_ready(service.ready);
        return absl::OkStatus();
      },
      Methods::Token::kNotNeeded);
  methods.Serve(
      "ServerMetadata",
      [&](CallContext /*context*/, const inference::ServerMetadataRequest& /*request*/,
          inference::ServerMetadataResponse& reply) { return kserve.ServerMetadata(reply); });
  methods.Serve("TraceSetting",
                Always<inference::TraceSettingRequest, inference::TraceSettingResponse>(
                    KServe::NoTraceSettings()));
  methods.Serve("LogSettings",
                Always<inference::LogSettingsRequest, inference::LogSettingsResponse>(
                    KServe::NoLogSettings()));
}

void ServeModelCalls(Methods& methods, KServe& kserve) {
  methods.ServeRaw("ModelInfer", /*streaming=*/false, [&](service::Wire wire, const Peer& peer) {
    return kserve.DecodeInfer(wire, peer, /*on_stream=*/false);
  });
  methods.ServeRaw("ModelStreamInfer", /*streaming=*/true,
                   [&](service::Wire wire, const Peer& peer) {
                     return kserve.DecodeInfer(wire, peer, /*on_stream=*/true);
                   });
  methods.Serve("ModelReady", Plain(kserve, &KServe::ModelReady));
  methods.Serve("ModelMetadata", Plain(kserve, &KServe::ModelMetadata));
  methods.Serve("ModelConfig", Plain(kserve, &KServe::ModelConfig));
  methods.Serve("ModelStatistics", Plain(kserve, &KServe::ModelStatistics));
  methods.Serve("RepositoryIndex", Plain(kserve, &KServe::RepositoryIndex));
  methods.Serve("RepositoryModelLoad",
                [&](CallContext context, const inference::RepositoryModelLoadRequest& request,
                    inference::RepositoryModelLoadResponse& /*reply*/) {
                  return kserve.RepositoryModelLoad(request, StillWanted(context));
                });
  methods.Serve("RepositoryModelUnload",
                [&](CallContext context, const inference::RepositoryModelUnloadRequest& request,
                    inference::RepositoryModelUnloadResponse& /*reply*/) {
                  return kserve.RepositoryModelUnload(request, StillWanted(context));
                });
}

void ServeRegionCalls(Methods& methods, KServe& kserve) {
  methods.Serve(
      "SystemSharedMemoryRegister",
      [&](CallContext context, const inference::SystemSharedMemoryRegisterRequest& request,
          inference::SystemSharedMemoryRegisterResponse& /*reply*/) {
        return kserve.SystemSharedMemoryRegister(request, PeerOf(context));
      });
  methods.Serve("SystemSharedMemoryStatus",
                [&](CallContext context, const inference::SystemSharedMemoryStatusRequest& request,
                    inference::SystemSharedMemoryStatusResponse& reply) {
                  return kserve.SystemSharedMemoryStatus(request, PeerOf(context), reply);
                });
  methods.Serve(
      "SystemSharedMemoryUnregister",
      [&](CallContext context, const inference::SystemSharedMemoryUnregisterRequest& request,
          inference::SystemSharedMemoryUnregisterResponse& /*reply*/) {
        return kserve.SystemSharedMemoryUnregister(request, PeerOf(context));
      });
  methods.Serve("CudaSharedMemoryRegister",
                Always<inference::CudaSharedMemoryRegisterRequest,
                       inference::CudaSharedMemoryRegisterResponse>(KServe::NoCudaSharedMemory()));
  methods.Serve("CudaSharedMemoryStatus", Plain(kserve, &KServe::CudaSharedMemoryStatus));
  methods.Serve("CudaSharedMemoryUnregister",
                Always<inference::CudaSharedMemoryUnregisterRequest,
                       inference::CudaSharedMemoryUnregisterResponse>(absl::OkStatus()));
}

}  // namespace

std::unique_ptr<Methods> MakeKServeService(service::Service& service, KServe& kserve) {
  auto methods = std::make_unique<Methods>(service, "inference.GRPCInferenceService");
  ServeServerCalls(*methods, service, kserve);
  ServeModelCalls(*methods, kserve);
  ServeRegionCalls(*methods, kserve);
  return methods;
}

}  // namespace tensormill::grpc_door
