#include "server/doors/grpc/services.h"
#include "server/service/kserve/tf_serving.h"

namespace tensormill::grpc_door {

namespace tf = tensorflow::serving;

std::unique_ptr<Methods> MakePredictionService(service::Service& service,
                                               const service::kserve::KServe& kserve) {
  auto methods = std::make_unique<Methods>(service, "tensorflow.serving.PredictionService");
  methods->ServeRaw("Predict", /*streaming=*/false, [&](service::Wire wire, const Peer& peer) {
    return DecodePredict(kserve.NewInference(peer), wire, service.engine().stores().pool);
  });
  methods->Serve("GetModelMetadata", [&](const grpc::ServerContext& /*context*/,
                                         const tf::GetModelMetadataRequest& request,
                                         tf::GetModelMetadataResponse& reply) {
    return GetModelMetadata(kserve, request, reply);
  });
  return methods;
}

std::unique_ptr<Methods> MakeModelService(service::Service& service,
                                          const service::kserve::KServe& kserve) {
  auto methods = std::make_unique<Methods>(service, "tensorflow.serving.ModelService");
  methods->Serve(
      "GetModelStatus",
      [&](const grpc::ServerContext& /*context*/, const tf::GetModelStatusRequest& request,
          tf::GetModelStatusResponse& reply) { return GetModelStatus(kserve, request, reply); });
  return methods;
}

}  // namespace tensormill::grpc_door
