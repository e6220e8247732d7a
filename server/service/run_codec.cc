#include "server/service/run_codec.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/convert.h"
#include "server/service/known_fields.h"
#include "server/service/wire.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {
namespace {

absl::StatusOr<const Pipeline*> FindPipeline(const Pipelines& pipelines, const std::string& name) {
  if (const auto found = pipelines.find(name); found != pipelines.end()) return &found->second;
  const auto add_name = [](std::string* out, const auto& entry) { *out += entry.first; };
  return absl::NotFoundError(absl::StrCat(
      "pipeline ", Quoted(name), " is unknown, ",
      pipelines.empty() ? "and the server has none; --models adds them"
                        : "expected one of " + absl::StrJoin(pipelines, ", ", add_name)));
}

absl::StatusOr<Steps> FindSteps(const v1::RunRequest& message, StepsCache& cache) {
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
  }
  return Remember(cache, key, std::move(steps));
}

// Makes the reply tell what a pipeline or a state key has made of an output.
void EchoBinding(const Output& output, v1::Output& asked) {
  asked.set_extra(output.extra);
  const auto* resident = std::get_if<ResidentDestination>(&output.destination);
  if (resident != nullptr) asked.mutable_resident()->set_name(resident->name);
}

class RunCodec final : public Codec {
 public:
  absl::StatusOr<Request> Decode(Wire wire, Service& service) {
    constexpr int kPath[] = {v1::RunRequest::kInputsFieldNumber, v1::Tensor::kRawFieldNumber};
    BufferPool& pool = service.engine().stores().pool;
    Payloads payloads;
    TM_RETURN_IF_ERROR(payloads.Parse(wire, kPath, pool, message_));
    TM_RETURN_IF_ERROR(CheckKnown(message_, Depth::kShallow));
    Request request{
        .placement = static_cast<Placement>(message_.placement()),
        .device = message_.device(),
        .priority = message_.priority(),
        .plan_only = message_.plan_only(),
    };
    TM_ASSIGN_OR_RETURN(const Pipeline* pipeline, DecodeSteps(service, request));
    if (!(message_.timeout_seconds() >= 0)) {
      return Invalid("timeout_seconds is ", message_.timeout_seconds(), ", expected 0 or more");
    }
    TM_RETURN_IF_ERROR(DecodeTensors(payloads, pipeline, pool, request));
    if (pipeline == nullptr) {
      TM_RETURN_IF_ERROR(ApplyStateKey(message_.state_key(), request.inputs, request.outputs));
      for (int i = 0; i < message_.outputs_size(); ++i)
        EchoBinding(request.outputs[i], *message_.mutable_outputs(i));
      return request;
    }

    TM_RETURN_IF_ERROR(pipeline->Bind(request, message_.state_key()));
    if (message_.outputs().empty()) {
      for (const Output& output : request.outputs) EchoBinding(output, *message_.add_outputs());
    }
    return request;
  }

  WireWriter Encode(Result& result, double /*seconds*/) override {
    v1::RunResponse reply;
    reply.set_id(message_.id());
    WireWriter writer;
    if (!result.status.ok()) {
      reply.mutable_error()->set_code(result.status.raw_code());
      reply.mutable_error()->set_message(std::string(result.status.message()));
    } else {
      const size_t asked =
          message_.outputs().empty() ? result.outputs.size() : message_.outputs_size();
      for (size_t i = 0; i < asked; ++i) {
        writer.AppendMessageField(v1::RunResponse::kOutputsFieldNumber,
                                  EncodeOutput(static_cast<int>(i), result.outputs[i]));
      }
      if (!message_.plan_only()) EncodeExecution(result, *reply.mutable_execution());
      for (const ResidentInfo& info : result.residents) ToProto(info, *reply.add_residents());
    }
    writer.AppendFields(reply);
    return writer;
  }

  const v1::RunRequest& message() const { return message_; }

 private:
  absl::StatusOr<const Pipeline*> DecodeSteps(Service& service, Request& request) {
    if (message_.pipeline().empty()) {
      TM_ASSIGN_OR_RETURN(request.steps, FindSteps(message_, service.steps_cache()));
      op = OpLabel(request.steps);
      return nullptr;
    }
    TM_ASSIGN_OR_RETURN(const Pipeline* pipeline,
                        FindPipeline(service.pipelines(), message_.pipeline()));
    op = pipeline->name;
    if (message_.steps().empty()) return pipeline;
    return Invalid("the request has both a pipeline and steps, expected one or the other");
  }

  absl::Status DecodeTensors(const Payloads& payloads, const Pipeline* pipeline, BufferPool& pool,
                             Request& request) {
    const auto resolve = [&](const std::string& token) -> absl::StatusOr<InlineData> {
      return payloads.Get(token);
    };
    request.inputs.reserve(message_.inputs_size());
    for (const v1::Tensor& tensor : message_.inputs()) {
      const Input* declared = nullptr;
      if (pipeline != nullptr && tensor.dtype() == v1::Tensor::UNSPECIFIED) {
        TM_ASSIGN_OR_RETURN(declared, pipeline->FindInput(tensor.name(), request.inputs.size()));
      }
      absl::StatusOr<Input> input =
          FromProto(tensor, resolve, pool,
                    declared != nullptr ? std::optional(declared->rule->type.dtype) : std::nullopt);
      if (!input.ok() && declared != nullptr) {
        return At(input.status(), "input ", request.inputs.size(), " (", Quoted(declared->name),
                  ")");
      }
      if (!input.ok()) return At(input.status(), "input ", request.inputs.size());
      request.inputs.push_back(*std::move(input));
    }
    values_by_default_ = std::ranges::any_of(message_.inputs(), &v1::Tensor::has_values) &&
                         std::ranges::none_of(message_.inputs(), &v1::Tensor::has_raw);
    message_.mutable_inputs()->DeleteSubrange(0, message_.inputs_size());  // `values` may be large

    request.replies_with_values = values_by_default_ && message_.outputs().empty();
    for (const v1::Output& asked : message_.outputs()) {
      absl::StatusOr<Output> output = FromProto(asked);
      if (!output.ok()) return At(output.status(), "output ", request.outputs.size());
      request.outputs.push_back(*std::move(output));
      request.replies_with_values |= WantsValues(asked);
    }
    return absl::OkStatus();
  }

  bool WantsValues(const v1::Output& asked) const {
    return asked.encoding() == v1::Output::DEFAULT ? values_by_default_
                                                   : asked.encoding() == v1::Output::VALUES;
  }

  WireWriter EncodeOutput(int index, Result::Output& output) const {
    const v1::Output& asked =
        message_.outputs().empty() ? v1::Output::default_instance() : message_.outputs(index);
    v1::Tensor tensor;
    tensor.set_name(std::move(output.name));
    tensor.set_dtype(ToProto(output.type.dtype));
    tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
    tensor.set_extra(asked.extra());
    if (asked.has_shared_memory()) *tensor.mutable_shared_memory() = asked.shared_memory();
    if (asked.has_resident()) tensor.mutable_resident()->set_name(asked.resident().name());
    WireWriter writer;
    writer.AppendFields(tensor);
    if (output.data.data() == nullptr) return writer;
    if (WantsValues(asked)) {
      writer.AppendMessageField(v1::Tensor::kValuesFieldNumber, EncodeValues(output));
    } else {
      writer.AppendBytesField(v1::Tensor::kRawFieldNumber, std::move(output.data));
    }
    return writer;
  }

  static void EncodeExecution(Result& result, v1::Execution& execution) {
    execution.set_placement(result.on_gpu ? v1::RunRequest::GPU : v1::RunRequest::CPU);
    execution.set_device(result.device);
    execution.set_reason(std::move(result.reason));
    for (std::string& kernels : result.kernels) execution.add_kernels(std::move(kernels));
    execution.set_queue_seconds(result.times.queue_seconds);
    execution.set_copy_in_seconds(result.times.copy_in_seconds);
    execution.set_compute_seconds(result.times.compute_seconds);
    execution.set_copy_out_seconds(result.times.copy_out_seconds);
  }

  v1::RunRequest message_;
  bool values_by_default_ = false;
};

}  // namespace

std::unique_ptr<Codec> DecodeRun(Service& service, Wire wire) {
  auto codec = std::make_unique<RunCodec>();
  codec->request = codec->Decode(wire, service);
  codec->timeout_seconds = codec->message().timeout_seconds();
  codec->reply_out_of_order = codec->message().reply_out_of_order();
  return codec;
}

}  // namespace tensormill::service
