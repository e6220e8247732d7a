#include "server/doors/grpc/services.h"
#include "server/service/run_codec.h"

namespace tensormill::grpc_door {

std::unique_ptr<Methods> MakeTensorService(service::Service& service) {
  using Context = const grpc::ServerContext&;
  auto methods = std::make_unique<Methods>(service, "tensormill.v1.TensorService");
  const auto decode = [&](service::Wire wire, const Peer& /*peer*/) {
    return service::DecodeRun(service, wire);
  };
  methods->ServeRaw("Run", /*streaming=*/false, decode);
  methods->ServeRaw("RunStream", /*streaming=*/true, decode);
  methods->Serve("GetServerInfo", [&](Context context, const v1::GetServerInfoRequest& request,
                                      v1::GetServerInfoResponse& reply) {
    return service.GetServerInfo(request, PeerOf(context), reply);
  });
  methods->Serve("ListResidents", [&](Context context, const v1::ListResidentsRequest& request,
                                      v1::ListResidentsResponse& reply) {
    return service.ListResidents(request, StillWanted(context), reply);
  });
  methods->Serve("DeleteResident", [&](Context context, const v1::DeleteResidentRequest& request,
                                       v1::DeleteResidentResponse& /*reply*/) {
    return service.DeleteResident(request, StillWanted(context));
  });
  methods->Serve("Reload",
                 [&](Context context, const v1::ReloadRequest& request, v1::ReloadResponse& reply) {
                   return service.Reload(request, StillWanted(context), reply);
                 });
  methods->Serve("StatSegments", [&](Context context, const v1::StatSegmentsRequest& request,
                                     v1::StatSegmentsResponse& reply) {
    return service.StatSegments(request, PeerOf(context), reply);
  });
  return methods;
}

}  // namespace tensormill::grpc_door
