#include "server/service/run_message.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/known_fields.h"
#include "server/service/pipeline_signature.h"

namespace tensormill::service {
namespace {

absl::StatusOr<const Pipeline*> FindPipeline(const Pipelines& pipelines, const std::string& name) {
  if (const auto found = pipelines.find(name); found != pipelines.end()) return &found->second;
  return UnknownName("pipeline", name, pipelines);
}

absl::StatusOr<Steps> FindSteps(const v1::RunRequest& message, const Catalogue& catalogue) {
  StepsCache& cache = catalogue.steps_cache;
  std::string key = "R";
  for (const v1::Step& step : message.steps()) {
    absl::StrAppend(&key, step.ByteSizeLong(), ":");
    step.AppendToString(&key);
  }
  if (std::optional<Steps> known = cache.Find(key)) return *std::move(known);
  std::vector<Step> steps;
  steps.reserve(std::min(message.steps_size(), kMaxSteps));
  for (int i = 0; i < message.steps_size(); ++i) {
    TM_ASSIGN_OR_RETURN(steps.emplace_back(), FromProto(message.steps(i), i));
    TM_RETURN_IF_ERROR(FindNetwork(catalogue.networks, steps.back(), i));
  }
  return Remember(cache, key, std::move(steps));
}

// Makes the reply tell what a pipeline or a state key has made of an output.
void EchoBinding(const Output& output, v1::Output& asked) {
  asked.set_extra(output.extra);
  const auto* resident = std::get_if<ResidentDestination>(&output.destination);
  if (resident != nullptr) asked.mutable_resident()->set_name(resident->name);
}

absl::Status DecodeInputs(const v1::RunRequest& message, RawResolver resolve,
                          const Pipeline* pipeline, BufferPool& pool, std::vector<Input>& inputs) {
  inputs.reserve(message.inputs_size());
  for (const v1::Tensor& tensor : message.inputs()) {
    const Input* declared = nullptr;
    if (pipeline != nullptr && tensor.dtype() == v1::Tensor::UNSPECIFIED) {
      TM_ASSIGN_OR_RETURN(declared, pipeline->FindInput(tensor.name(), inputs.size()));
    }
    absl::StatusOr<Input> input =
        FromProto(tensor, resolve, pool,
                  declared != nullptr ? std::optional(declared->rule->type.dtype) : std::nullopt);
    if (!input.ok() && declared != nullptr) {
      return At(input.status(), "input ", inputs.size(), " (", Quoted(declared->name), ")");
    }
    if (!input.ok()) return At(input.status(), "input ", inputs.size());
    inputs.push_back(*std::move(input));
  }
  return absl::OkStatus();
}

// Settles each output's encoding too.
absl::Status DecodeOutputs(v1::RunRequest& message, Request& request) {
  const bool values_by_default = std::ranges::any_of(message.inputs(), &v1::Tensor::has_values) &&
                                 std::ranges::none_of(message.inputs(), &v1::Tensor::has_raw);
  request.replies_with_values = values_by_default && message.outputs().empty();
  for (v1::Output& asked : *message.mutable_outputs()) {
    absl::StatusOr<Output> output = FromProto(asked);
    if (!output.ok()) return At(output.status(), "output ", request.outputs.size());
    request.outputs.push_back(*std::move(output));
    if (asked.encoding() == v1::Output::DEFAULT) {
      asked.set_encoding(values_by_default ? v1::Output::VALUES : v1::Output::RAW);
    }
    request.replies_with_values |= asked.encoding() == v1::Output::VALUES;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Request> DecodeRequest(const Catalogue& catalogue, BufferPool& pool,
                                      v1::RunRequest& message, RawResolver resolve,
                                      std::string_view& op) {
  TM_RETURN_IF_ERROR(CheckKnown(message, Depth::kShallow));
  Request request{
      .placement = *EnumFromProto<Placement>(message.placement()),
      .device = message.device(),
      .priority = message.priority(),
      .plan_only = message.plan_only(),
  };
  const Pipeline* pipeline = nullptr;
  if (message.pipeline().empty()) {
    TM_ASSIGN_OR_RETURN(request.steps, FindSteps(message, catalogue));
    op = OpLabel(request.steps);
  } else {
    TM_ASSIGN_OR_RETURN(pipeline, FindPipeline(catalogue.pipelines, message.pipeline()));
    op = pipeline->name;
    TM_RETURN_IF_ERROR(pipeline->failure);
    if (!message.steps().empty()) {
      return Invalid("the request has both a pipeline and steps, expected one or the other");
    }
  }
  TM_RETURN_IF_ERROR(CheckSignatures(pipeline, request.steps, message));
  if (!(message.timeout_seconds() >= 0)) {
    return Invalid("timeout_seconds is ", message.timeout_seconds(), ", expected 0 or more");
  }
  TM_RETURN_IF_ERROR(DecodeInputs(message, resolve, pipeline, pool, request.inputs));
  TM_RETURN_IF_ERROR(DecodeOutputs(message, request));
  message.mutable_inputs()->DeleteSubrange(0, message.inputs_size());  // `values` may be large
  if (pipeline == nullptr) {
    TM_RETURN_IF_ERROR(ApplyStateKey(message.state_key(), request.inputs, request.outputs));
    for (int i = 0; i < message.outputs_size(); ++i)
      EchoBinding(request.outputs[i], *message.mutable_outputs(i));
    return request;
  }
  TM_RETURN_IF_ERROR(pipeline->Bind(request, message.state_key()));
  if (message.outputs().empty()) {
    for (const Output& output : request.outputs) EchoBinding(output, *message.add_outputs());
  }
  return request;
}

int ReplyOutputCount(const v1::RunRequest& decoded, const Result& result) {
  return decoded.outputs().empty() ? static_cast<int>(result.outputs.size())
                                   : decoded.outputs_size();
}

const v1::Output& AskedOutput(const v1::RunRequest& decoded, int index) {
  return decoded.outputs().empty() ? v1::Output::default_instance() : decoded.outputs(index);
}

void DescribeOutput(const v1::Output& asked, const Result::Output& output, v1::Tensor& tensor) {
  tensor.set_name(output.name);
  tensor.set_dtype(ToProto(output.type.dtype));
  tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
  tensor.set_extra(asked.extra());
  if (asked.has_shared_memory()) *tensor.mutable_shared_memory() = asked.shared_memory();
  if (asked.has_resident()) tensor.mutable_resident()->set_name(asked.resident().name());
}

void DescribeNetworks(const Result& result, v1::RunResponse& reply) {
  if (reply.has_execution()) reply.mutable_execution()->clear_networks();
  for (const NetworkRun& run : result.networks) {
    v1::Execution::Network& listed = *reply.mutable_execution()->add_networks();
    listed.set_step(run.step);
    listed.set_name(run.name);
    listed.set_device(run.device);
    listed.set_batch_size(run.batch_size);
    listed.set_seconds(run.seconds);
  }
}

void DescribeRun(const Result& result, v1::RunResponse& reply) {
  v1::Execution& execution = *reply.mutable_execution();
  execution.set_placement(result.on_gpu ? v1::RunRequest::GPU : v1::RunRequest::CPU);
  execution.set_device(result.device);
  execution.set_reason(result.reason);
  execution.clear_kernels();
  for (const std::string& kernels : result.kernels) execution.add_kernels(kernels);
  execution.clear_fused();
  for (const std::vector<int>& steps : result.fused) {
    execution.add_fused()->mutable_steps()->Add(steps.begin(), steps.end());
  }
  execution.set_queue_seconds(result.times.queue_seconds);
  execution.set_copy_in_seconds(result.times.copy_in_seconds);
  execution.set_compute_seconds(result.times.compute_seconds);
  execution.set_copy_out_seconds(result.times.copy_out_seconds);
  DescribeNetworks(result, reply);
  reply.clear_residents();
  for (const ResidentInfo& info : result.residents) ToProto(info, *reply.add_residents());
}

}  // namespace tensormill::service
