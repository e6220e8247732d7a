#include "server/service/kserve/service.h"

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/infer_codec.h"
#include "tensormill/version.h"

namespace tensormill::service::kserve {
namespace {

constexpr const char* kPlatform = "tensormill";

// The specification names the one for ONNX files.
const char* PlatformOf(const Model& model) {
  return model.pipeline != nullptr && model.pipeline->network ? "onnx_onnxv1" : kPlatform;
}

// Calls `add` with the name and type of each input or output of a pipeline's that callers see.
template <typename Tensors, typename Add>
void ForEachDeclared(const Model& model, Tensors Pipeline::*tensors, Add add) {
  if (model.pipeline == nullptr) return;
  for (const auto& tensor : model.pipeline->*tensors) {
    // A client that makes up data from the metadata must not replace a resident tensor with it.
    if constexpr (std::is_same_v<Tensors, std::vector<Input>>) {
      if (!std::holds_alternative<ResidentSource>(tensor.source)) add(tensor, tensor.rule->type);
    } else if (const auto& network = model.pipeline->network) {
      add(tensor, network->outputs()[&tensor - model.pipeline->outputs.data()].type);
    } else if (!std::holds_alternative<ResidentDestination>(tensor.destination)) {
      add(tensor, *tensor.expected);
    }
  }
}

}  // namespace

KServe::KServe(Service& service)
    : service_(service), models_(service), regions_(service.engine().stores().shared_memory) {}

std::unique_ptr<Codec> KServe::DecodeInfer(Wire wire, const Peer& peer, bool on_stream) const {
  return kserve::DecodeInfer(NewInference(peer), wire, service_.engine().stores().pool, on_stream);
}

absl::Status KServe::ModelReady(const inference::ModelReadyRequest& request,
                                inference::ModelReadyResponse& reply) const {
  const absl::StatusOr<Model> model = models_.Find(request.name(), request.version());
  reply.set_ready(service_.ready && model.ok() && model->CheckReady().ok());
  return absl::OkStatus();
}

absl::Status KServe::ServerMetadata(inference::ServerMetadataResponse& reply) const {
  reply.set_name(kPlatform);
  reply.set_version(kVersion);
  for (const char* extension : {"binary_tensor_data", "classification", "model_configuration",
                                "model_repository", "parameters", "schedule_policy", "sequence",
                                "sequence(string_id)", "statistics", "system_shared_memory"}) {
    reply.add_extensions(extension);
  }
  return absl::OkStatus();
}

absl::Status KServe::ModelMetadata(const inference::ModelMetadataRequest& request,
                                   inference::ModelMetadataResponse& reply) const {
  const absl::StatusOr<Model> model = models_.Find(request.name(), request.version());
  if (!model.ok()) return model.status();
  TM_RETURN_IF_ERROR(model->failure());
  reply.set_name(request.name());
  reply.add_versions(kModelVersion);
  reply.set_platform(PlatformOf(*model));
  const auto add_to = [](auto* list) {
    return [list](const auto& tensor, const TensorType& type) {
      auto& listed = *list->Add();
      listed.set_name(tensor.name);
      listed.set_datatype(DatatypeName(type.dtype));
      listed.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
    };
  };
  ForEachDeclared(*model, &Pipeline::inputs, add_to(reply.mutable_inputs()));
  ForEachDeclared(*model, &Pipeline::outputs, add_to(reply.mutable_outputs()));
  return absl::OkStatus();
}

absl::Status KServe::ModelConfig(const inference::ModelConfigRequest& request,
                                 inference::ModelConfigResponse& reply) const {
  const absl::StatusOr<Model> model = models_.Find(request.name(), request.version());
  if (!model.ok()) return model.status();
  TM_RETURN_IF_ERROR(model->failure());
  auto& config = *reply.mutable_config();
  config.set_name(request.name());
  config.set_platform(PlatformOf(*model));
  config.set_backend(kPlatform);
  const auto describe = [](auto* listed, const std::string& name, const TensorType& type) {
    listed->set_name(name);
    listed->set_data_type(ConfigType(type.dtype));
    listed->mutable_dims()->Assign(type.shape.begin(), type.shape.end());
    return listed;
  };
  ForEachDeclared(*model, &Pipeline::inputs, [&](const Input& input, const TensorType& type) {
    describe(config.add_input(), input.name, type)
        ->set_optional(!std::holds_alternative<std::monostate>(input.source));
  });
  ForEachDeclared(*model, &Pipeline::outputs, [&](const Output& output, const TensorType& type) {
    describe(config.add_output(), output.name, type);
  });
  return absl::OkStatus();
}

absl::Status KServe::ModelStatistics(const inference::ModelStatisticsRequest& request,
                                     inference::ModelStatisticsResponse& reply) const {
  const std::string& wanted = request.name();
  for (const auto& [name, model] : models_.List()) {
    if (wanted.empty() || wanted == name) *reply.add_model_stats() = models_.StatisticsOf(model);
  }
  return wanted.empty() ? absl::OkStatus() : models_.Find(wanted, request.version()).status();
}

absl::Status KServe::SystemSharedMemoryRegister(
    const inference::SystemSharedMemoryRegisterRequest& request, const Peer& peer) {
  return regions_.Register(request.name(), {request.key(), request.offset(), request.byte_size()},
                           peer);
}

absl::Status KServe::SystemSharedMemoryStatus(
    const inference::SystemSharedMemoryStatusRequest& request, const Peer& peer,
    inference::SystemSharedMemoryStatusResponse& reply) const {
  const auto regions = regions_.List(request.name(), peer);
  if (!regions.ok()) return regions.status();
  for (const auto& [name, region] : *regions) {
    auto& listed = (*reply.mutable_regions())[name];
    listed.set_name(name);
    listed.set_key(region.key);
    listed.set_offset(region.offset_bytes);
    listed.set_byte_size(region.bytes);
  }
  return absl::OkStatus();
}

absl::Status KServe::SystemSharedMemoryUnregister(
    const inference::SystemSharedMemoryUnregisterRequest& request, const Peer& peer) {
  regions_.Unregister(request.name(), peer);
  return absl::OkStatus();
}

absl::Status KServe::CudaSharedMemoryStatus(
    const inference::CudaSharedMemoryStatusRequest& request,
    inference::CudaSharedMemoryStatusResponse& /*reply*/) const {
  if (request.name().empty()) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("region ", Quoted(request.name()), " is not registered as CUDA memory"));
}

absl::Status KServe::NoCudaSharedMemory() {
  return absl::UnimplementedError(
      "CUDA shared memory is not supported; system shared memory and resident tensors are");
}

absl::Status KServe::NoLogSettings() {
  return absl::UnimplementedError(
      "log settings are not supported; the server's --log-level sets what it logs");
}

absl::Status KServe::NoTraceSettings() {
  return absl::UnimplementedError(
      "trace settings are not supported; with --log-level debug the server logs each call's times");
}

}  // namespace tensormill::service::kserve
