#include "server/doors/grpc/services.h"
#include "server/service/run_codec.h"
#include "tensormill/v1/service.grpc.pb.h"

namespace tensormill::grpc_door {
namespace {

class TensorService final : public WithRawMethods<v1::TensorService> {
 public:
  explicit TensorService(service::Service& service) : service_(service) {
    const auto decode = [&service](service::Wire wire, const Peer& /*peer*/) {
      return service::DecodeRun(service, wire);
    };
    ServeRaw("Run", decode);
    ServeRaw("RunStream", decode);
  }

  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* reply) override {
    return Authenticated(service_, *context, [&] {
      return service_.GetServerInfo(*request, PeerOf(*context), *reply);
    });
  }

  grpc::Status ListResidents(grpc::ServerContext* context, const v1::ListResidentsRequest* request,
                             v1::ListResidentsResponse* reply) override {
    return Authenticated(service_, *context, [&] {
      return service_.ListResidents(
          *request, [&] { return CheckStillWanted(*context); }, *reply);
    });
  }

  grpc::Status DeleteResident(grpc::ServerContext* context,
                              const v1::DeleteResidentRequest* request,
                              v1::DeleteResidentResponse* /*reply*/) override {
    return Authenticated(service_, *context, [&] {
      return service_.DeleteResident(*request, [&] { return CheckStillWanted(*context); });
    });
  }

  grpc::Status Reload(grpc::ServerContext* context, const v1::ReloadRequest* request,
                      v1::ReloadResponse* reply) override {
    return Authenticated(service_, *context, [&] {
      return service_.Reload(
          *request, [&] { return CheckStillWanted(*context); }, *reply);
    });
  }

 private:
  service::Service& service_;
};

}  // namespace

GrpcService MakeTensorService(service::Service& service) {
  return GrpcService(std::make_unique<TensorService>(service));
}

}  // namespace tensormill::grpc_door
