#include "server/service/server_info.h"

#include <string>

#include "server/service/convert.h"
#include "server/service/pipeline_signature.h"
#include "server/service/reloader.h"
#include "server/service/utf8.h"

namespace tensormill::service {
namespace {

void DescribeTensor(const std::string& name, const TensorType& type, auto& listed) {
  listed.set_name(name);
  listed.set_dtype(ToProto(type.dtype));
  listed.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

void DescribeNetwork(const std::string& name, const Networks::mapped_type& network,
                     v1::GetServerInfoResponse::Network& listed) {
  listed.set_name(name);
  if (!network.ok()) return listed.set_failure(std::string(network.status().message()));
  for (const DeclaredTensor& input : (*network)->inputs())
    DescribeTensor(input.name, input.type, *listed.add_inputs());
  for (const DeclaredTensor& output : (*network)->outputs())
    DescribeTensor(output.name, output.type, *listed.add_outputs());
  const NetworkState state = (*network)->state();
  listed.set_device(state.device);
  listed.set_failure(state.failure);
  listed.set_max_batch(state.max_batch);
  listed.set_signature(SignatureOf(name, **network));
}

void DescribePipeline(const Pipeline& pipeline, v1::GetServerInfoResponse::Pipeline& listed) {
  listed.set_name(pipeline.name);
  listed.set_description(AsUtf8(pipeline.description));
  listed.set_failure(std::string(pipeline.failure.message()));
  for (size_t i = 0; i < pipeline.inputs.size(); ++i) {
    const Input& input = pipeline.inputs[i];
    auto& described = *listed.add_inputs();
    DescribeTensor(AsUtf8(input.name), input.rule->type, described);
    described.set_description(AsUtf8(input.rule->description));
    described.set_has_default(!std::holds_alternative<std::monostate>(input.source));
    if (const auto* resident = std::get_if<ResidentSource>(&input.source))
      described.set_resident(AsUtf8(resident->name));
    const Dims& example = pipeline.example_shapes[i];
    described.mutable_example_shape()->Assign(example.begin(), example.end());
    described.set_is_picture_file(pipeline.TakesPictureFile(input));
  }
  for (const Output& output : pipeline.outputs) {
    v1::Tensor& described = *listed.add_outputs();
    DescribeTensor(AsUtf8(output.name), *output.expected, described);
    described.set_extra(output.extra);
    if (const auto* resident = std::get_if<ResidentDestination>(&output.destination))
      described.mutable_resident()->set_name(AsUtf8(resident->name));
  }
}

}  // namespace

void DescribeCatalogue(const Catalogue& catalogue, bool with_details,
                       v1::GetServerInfoResponse& reply) {
  for (const auto& [name, pipeline] : catalogue.pipelines) {
    if (!pipeline.has_file) continue;
    reply.add_pipelines(name);
    if (with_details) DescribePipeline(pipeline, *reply.add_pipeline_details());
  }
  for (const auto& [name, network] : catalogue.networks) {
    DescribeNetwork(name, network, *reply.add_networks());
  }
  for (const ModelError& error : catalogue.report.errors) ToProto(error, *reply.add_model_errors());
}

}  // namespace tensormill::service
