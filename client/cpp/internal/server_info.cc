#include "client/cpp/internal/server_info.h"

#include <string>
#include <utility>
#include <vector>

#include "client/cpp/internal/wire.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

using google::protobuf::RepeatedPtrField;

std::vector<std::string> Strings(const RepeatedPtrField<std::string>& wire) {
  return {wire.begin(), wire.end()};
}

absl::StatusOr<std::vector<ServerInfo::Network::Tensor>> DeclaredTensors(
    const RepeatedPtrField<v1::Tensor>& wire) {
  std::vector<ServerInfo::Network::Tensor> tensors;
  for (const v1::Tensor& tensor : wire) {
    TM_ASSIGN_OR_RETURN(TensorType type, DeclaredTypeOf(tensor));
    tensors.push_back({tensor.name(), std::move(type)});
  }
  return tensors;
}

absl::StatusOr<ServerInfo::Pipeline> DeclaredPipeline(
    const v1::GetServerInfoResponse::Pipeline& wire) {
  ServerInfo::Pipeline pipeline{
      .name = wire.name(), .description = wire.description(), .failure = wire.failure()};
  for (const auto& input : wire.inputs()) {
    v1::Tensor tensor;
    tensor.set_dtype(input.dtype());
    *tensor.mutable_shape() = input.shape();
    TM_ASSIGN_OR_RETURN(TensorType type, DeclaredTypeOf(tensor));
    pipeline.inputs.push_back({input.name(), std::move(type), input.description(),
                               input.has_default(), input.resident(),
                               Dims(input.example_shape().begin(), input.example_shape().end()),
                               input.is_picture_file()});
  }
  TM_ASSIGN_OR_RETURN(pipeline.outputs, DeclaredTensors(wire.outputs()));
  return pipeline;
}

std::vector<ModelError> ModelErrors(const RepeatedPtrField<v1::ModelError>& wire) {
  std::vector<ModelError> errors;
  for (const v1::ModelError& error : wire) {
    errors.push_back({error.name(), error.message(), error.old_version_serves()});
  }
  return errors;
}

}  // namespace

absl::StatusOr<ServerInfo> FromWire(const v1::GetServerInfoResponse& reply) {
  ServerInfo info{.version = reply.version(),
                  .max_message_bytes = reply.limits().max_message_bytes(),
                  .memory_limit_bytes = reply.limits().memory_limit_bytes(),
                  .resident_limit_bytes = reply.limits().resident_limit_bytes(),
                  .max_stream_requests = reply.limits().max_stream_requests(),
                  .shared_memory_read = Strings(reply.shared_memory_read()),
                  .shared_memory_write = Strings(reply.shared_memory_write()),
                  .pipelines = Strings(reply.pipelines()),
                  .calibrated = reply.calibrated(),
                  .store = {.directory = reply.store().directory(),
                            .save_interval = absl::Seconds(reply.store().save_seconds()),
                            .failure = reply.store().failure()},
                  .model_errors = ModelErrors(reply.model_errors())};
  for (const auto& device : reply.devices()) {
    info.devices.push_back(
        {device.name(), device.description(), device.parallelism(), device.failure()});
  }
  for (const auto& backend : reply.unused_backends()) {
    info.unused_backends.push_back({backend.name(), backend.reason()});
  }
  for (const auto& network : reply.networks()) {
    TM_ASSIGN_OR_RETURN(auto inputs, DeclaredTensors(network.inputs()));
    TM_ASSIGN_OR_RETURN(auto outputs, DeclaredTensors(network.outputs()));
    info.networks.push_back({network.name(), std::move(inputs), std::move(outputs),
                             network.device(), network.failure(), network.max_batch()});
  }
  for (const auto& pipeline : reply.pipeline_details()) {
    TM_ASSIGN_OR_RETURN(info.pipeline_details.emplace_back(), DeclaredPipeline(pipeline));
  }
  return info;
}

ReloadReport FromWire(const v1::ReloadResponse& reply) {
  return {.added = Strings(reply.added()),
          .replaced = Strings(reply.replaced()),
          .removed = Strings(reply.removed()),
          .unloaded = Strings(reply.unloaded()),
          .errors = ModelErrors(reply.errors())};
}

}  // namespace tensormill::client::internal
