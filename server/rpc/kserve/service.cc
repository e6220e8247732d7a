#include <utility>

#include "inference/kserve.grpc.pb.h"
#include "server/rpc/kserve/datatypes.h"
#include "server/rpc/kserve/infer_codec.h"
#include "server/rpc/services.h"
#include "tensormill/version.h"

namespace tensormill::rpc {
namespace kserve {
namespace {

constexpr const char* kPlatform = "tensormill";

using Context = grpc::ServerContext;

// Calls `add` with the name and type of each input or output of a pipeline's that crosses this
// door.
template <typename Tensors, typename Add>
void ForEachDeclared(const Model& model, Tensors Pipeline::*tensors, Add add) {
  if (model.pipeline == nullptr) return;
  for (const auto& tensor : model.pipeline->*tensors) {
    // A client that makes up data from the metadata must not replace a resident tensor with it.
    if constexpr (std::is_same_v<Tensors, std::vector<Input>>) {
      if (!std::holds_alternative<ResidentSource>(tensor.source)) add(tensor, tensor.rule->type);
    } else if (!std::holds_alternative<ResidentDestination>(tensor.destination)) {
      add(tensor, *tensor.expected);
    }
  }
}

class KServeService final : public WithRawMethods<inference::GRPCInferenceService> {
 public:
  explicit KServeService(const Core& core)
      : core_(core), models_(core.pipelines), regions_(core.engine.stores().shared_memory) {
    const auto handle = [this](Exchange& exchange) {
      HandleInfer(core_, models_, regions_, exchange);
    };
    ServeRaw("ModelInfer", handle);
    ServeRaw("ModelStreamInfer", handle);
  }

  grpc::Status ServerLive(Context* /*context*/, const inference::ServerLiveRequest* /*request*/,
                          inference::ServerLiveResponse* reply) override {
    reply->set_live(true);
    return grpc::Status::OK;
  }

  grpc::Status ServerReady(Context* /*context*/, const inference::ServerReadyRequest* /*request*/,
                           inference::ServerReadyResponse* reply) override {
    reply->set_ready(core_.ready);
    return grpc::Status::OK;
  }

  grpc::Status ModelReady(Context* context, const inference::ModelReadyRequest* request,
                          inference::ModelReadyResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    reply->set_ready(core_.ready && models_.Find(request->name(), request->version()).ok());
    return grpc::Status::OK;
  }

  grpc::Status ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                              inference::ServerMetadataResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    reply->set_name(kPlatform);
    reply->set_version(kVersion);
    for (const char* extension :
         {"model_configuration", "parameters", "schedule_policy", "sequence", "sequence(string_id)",
          "statistics", "system_shared_memory"}) {
      reply->add_extensions(extension);
    }
    return grpc::Status::OK;
  }

  grpc::Status ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                             inference::ModelMetadataResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    const absl::StatusOr<const Model*> model = models_.Find(request->name(), request->version());
    if (!model.ok()) return ToGrpc(model.status());
    reply->set_name(request->name());
    reply->add_versions(kModelVersion);
    reply->set_platform(kPlatform);
    const auto add_to = [](auto* list) {
      return [list](const auto& tensor, const TensorType& type) {
        auto& listed = *list->Add();
        listed.set_name(tensor.name);
        listed.set_datatype(DatatypeName(type.dtype));
        listed.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
      };
    };
    ForEachDeclared(**model, &Pipeline::inputs, add_to(reply->mutable_inputs()));
    ForEachDeclared(**model, &Pipeline::outputs, add_to(reply->mutable_outputs()));
    return grpc::Status::OK;
  }

  grpc::Status ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                           inference::ModelConfigResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    const absl::StatusOr<const Model*> model = models_.Find(request->name(), request->version());
    if (!model.ok()) return ToGrpc(model.status());
    auto& config = *reply->mutable_config();
    config.set_name(request->name());
    config.set_platform(kPlatform);
    config.set_backend(kPlatform);
    const auto describe = [](auto* listed, const std::string& name, const TensorType& type) {
      listed->set_name(name);
      listed->set_data_type(ConfigType(type.dtype));
      listed->mutable_dims()->Assign(type.shape.begin(), type.shape.end());
      return listed;
    };
    ForEachDeclared(**model, &Pipeline::inputs, [&](const Input& input, const TensorType& type) {
      describe(config.add_input(), input.name, type)
          ->set_optional(!std::holds_alternative<std::monostate>(input.source));
    });
    ForEachDeclared(**model, &Pipeline::outputs, [&](const Output& output, const TensorType& type) {
      describe(config.add_output(), output.name, type);
    });
    return grpc::Status::OK;
  }

  grpc::Status ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                               inference::ModelStatisticsResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    const std::string& wanted = request->name();
    for (const auto& [name, model] : models_.by_name()) {
      if (wanted.empty() || wanted == name) *reply->add_model_stats() = model.statistics();
    }
    return wanted.empty() ? grpc::Status::OK
                          : ToGrpc(models_.Find(wanted, request->version()).status());
  }

  grpc::Status RepositoryIndex(Context* context,
                               const inference::RepositoryIndexRequest* /*request*/,
                               inference::RepositoryIndexResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    for (const auto& [name, model] : models_.by_name()) {
      auto& listed = *reply->add_models();
      listed.set_name(name);
      listed.set_version(kModelVersion);
      listed.set_state("READY");
    }
    return grpc::Status::OK;
  }

  grpc::Status SystemSharedMemoryRegister(
      Context* context, const inference::SystemSharedMemoryRegisterRequest* request,
      inference::SystemSharedMemoryRegisterResponse* /*reply*/) override {
    TM_REQUIRE_TOKEN(core_, context);
    return ToGrpc(regions_.Register(request->name(),
                                    {request->key(), request->offset(), request->byte_size()},
                                    PeerOf(*context)));
  }

  grpc::Status SystemSharedMemoryStatus(
      Context* context, const inference::SystemSharedMemoryStatusRequest* request,
      inference::SystemSharedMemoryStatusResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    const auto regions = regions_.List(request->name(), PeerOf(*context));
    if (!regions.ok()) return ToGrpc(regions.status());
    for (const auto& [name, region] : *regions) {
      auto& listed = (*reply->mutable_regions())[name];
      listed.set_name(name);
      listed.set_key(region.key);
      listed.set_offset(region.offset_bytes);
      listed.set_byte_size(region.bytes);
    }
    return grpc::Status::OK;
  }

  grpc::Status SystemSharedMemoryUnregister(
      Context* context, const inference::SystemSharedMemoryUnregisterRequest* request,
      inference::SystemSharedMemoryUnregisterResponse* /*reply*/) override {
    TM_REQUIRE_TOKEN(core_, context);
    regions_.Unregister(request->name(), PeerOf(*context));
    return grpc::Status::OK;
  }

  grpc::Status CudaSharedMemoryUnregister(
      Context* context, const inference::CudaSharedMemoryUnregisterRequest* /*request*/,
      inference::CudaSharedMemoryUnregisterResponse* /*reply*/) override {
    TM_REQUIRE_TOKEN(core_, context);
    return grpc::Status::OK;
  }

 private:
  const Core core_;
  const Models models_;
  Regions regions_;
};

}  // namespace
}  // namespace kserve

Service MakeKServeService(const Core& core) {
  auto service = std::make_unique<kserve::KServeService>(core);
  const std::span<const RawMethod> raw_methods = service->raw_methods();
  return {std::move(service), raw_methods};
}

}  // namespace tensormill::rpc
