#include "server/service/kserve/inference.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/kserve/classification.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/inputs.h"
#include "server/service/kserve/parameters.h"

namespace tensormill::service::kserve {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

// Gives the state key. An id of 0 or "" means no sequence.
absl::StatusOr<std::string> DecodeSequence(Parameters& parameters, Request& request) {
  std::string key = parameters.Identifier("sequence_id").value_or("");
  request.starts_state = parameters.Flag("sequence_start").value_or(false);
  request.ends_state = parameters.Flag("sequence_end").value_or(false);
  TM_RETURN_IF_ERROR(parameters.status());
  if (!key.empty() || !(request.starts_state || request.ends_state)) return key;
  return Invalid(
      "parameter sequence_id is missing, expected one beside sequence_start or sequence_end");
}

}  // namespace

Inference::Inference(Service& service, const Models& models, const Regions& regions, Peer peer)
    : service_(service), models_(models), regions_(regions), peer_(std::move(peer)) {}

absl::StatusOr<const Model*> Inference::FindModel(Codec& codec) {
  if (model_) return &*model_;
  TM_ASSIGN_OR_RETURN(model_, models_.Find(message_.model_name(), message_.model_version()));
  codec.catalogue = model_->catalogue;
  if (model_->pipeline != nullptr) codec.op = model_->pipeline->name;
  TM_RETURN_IF_ERROR(model_->failure());
  return &*model_;
}

absl::StatusOr<Request> Inference::Decode(std::span<const InlineData> raw, Codec& codec) {
  TM_RETURN_IF_ERROR(FindModel(codec).status());
  Request request{.peer = peer_};
  Parameters parameters(message_.parameters());
  DecodeSettings(parameters, request, codec);
  TM_ASSIGN_OR_RETURN(const std::string state_key, DecodeSequence(parameters, request));
  TM_ASSIGN_OR_RETURN(request.inputs, DecodeInputs(message_, raw, *model_, regions_, peer_,
                                                   service_.engine().stores().pool));
  message_.mutable_inputs()->DeleteSubrange(0, message_.inputs_size());  // contents may be large
  TM_RETURN_IF_ERROR(DecodeOutputs(request));
  if (model_->pipeline != nullptr) {
    TM_RETURN_IF_ERROR(parameters.Finish());
    TM_RETURN_IF_ERROR(model_->pipeline->Bind(request, state_key));
    writes_state_ = std::ranges::any_of(request.outputs, [](const Output& output) {
      return std::holds_alternative<ResidentDestination>(output.destination);
    });
    return request;
  }
  absl::Status status =
      Translate(*model_->onnx, parameters, service_.engine().stores().shared_memory,
                model_->catalogue->steps_cache, request);
  if (status.ok()) status = NameOnnxOutputs(request);
  if (!status.ok()) return At(status, model_->name);
  codec.op = OpLabel(request.steps);
  return request;
}

absl::Status Inference::Reply::Lost(const absl::Status& cause) const {
  if (cause.ok() || !wrote_state) return cause;
  return absl::DataLossError(
      absl::StrCat("the call's write stands, but its reply is lost: ", cause.message()));
}

Inference::Reply Inference::Encode(Result& result, double seconds) {
  Reply reply{.wrote_state = writes_state_};
  if (result.status.ok()) result.status = reply.Lost(EncodeOutputs(result, reply));
  if (!result.status.ok()) reply = {};
  if (model_) models_.Record(*model_, result, seconds);
  reply.message.set_model_name(message_.model_name());
  reply.message.set_model_version(kModelVersion);
  reply.message.set_id(message_.id());
  return reply;
}

void Inference::DecodeSettings(Parameters& parameters, Request& request, Codec& codec) {
  constexpr Placement kPlacements[] = {Placement::kAuto, Placement::kCpu, Placement::kGpu};
  request.placement = kPlacements[parameters.Choice("placement", {"auto", "cpu", "gpu"})];
  request.device = parameters.Text("device").value_or("");
  // Here 1 is the highest, and every level ranks above requests with none.
  if (const int64_t level = parameters.Count("priority").value_or(0); level > 0) {
    request.priority = static_cast<int>(std::max<int64_t>(INT32_MAX - level, 1));
  }
  codec.timeout_seconds = static_cast<double>(parameters.Count("timeout").value_or(0)) * 1e-6;
  // Every reply here is its request's final one, so no empty one need follow.
  parameters.Flag("triton_enable_empty_final_response");
  // This and an output's binary_data choose among HTTP's encodings. Here all data is binary.
  parameters.Flag("binary_data_output");
  parameters.AcceptMlServerHints();
}

absl::Status Inference::DecodeOutputs(Request& request) {
  for (const ModelInferRequest::RequestedOutput& asked : message_.outputs()) {
    Parameters parameters(asked.parameters());
    class_counts_.push_back(parameters.Count("classification").value_or(0));
    parameters.Flag("binary_data");
    parameters.AcceptMlServerHints();
    absl::StatusOr<std::optional<SharedView>> view = regions_.ViewOf(parameters, peer_);
    if (view.ok() && view->has_value() && class_counts_.back() > 0)
      view = Invalid("has classification beside shared memory, expected one of the two");
    if (!view.ok()) {
      return At(view.status(), "output ", request.outputs.size(), " (", Quoted(asked.name()), ")");
    }
    Output& output = request.outputs.emplace_back(Output{.name = asked.name()});
    if (*view) output.destination = **view;
  }
  return absl::OkStatus();
}

// A caller's own names count by position. TopK's default names, and ONNX's, mean
// their output wherever they stand.
absl::Status Inference::NameOnnxOutputs(Request& request) const {
  const size_t count = model_->onnx->outputs;
  if (request.outputs.size() > count) {
    return Invalid("asked for ", request.outputs.size(), " outputs, expected at most ", count);
  }
  if (request.outputs.empty()) request.outputs.resize(count);
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    if (model_->onnx->select != nullptr && request.outputs[i].destination.index() != 0) {
      return absl::UnimplementedError(
          "the output's size depends on the data, so shared memory is not supported for it");
    }
    std::string& name = request.outputs[i].name;
    const auto is = [&](const char* known) { return absl::EqualsIgnoreCase(name, known); };
    size_t meant = i;
    if (count == 2 && (is("output0") || is("values"))) meant = 0;
    if (count == 2 && (is("output1") || is("indices"))) meant = 1;
    name = absl::StrCat("output", meant);
    if (i > 0 && name == request.outputs[0].name) {
      return Invalid("both outputs mean ", name, ", expected the values and then the indices");
    }
  }
  return absl::OkStatus();
}

absl::Status Inference::EncodeOutputs(Result& result, Reply& encoded) const {
  ModelInferResponse& reply = encoded.message;
  (*reply.mutable_parameters())["device"].set_string_param(result.device);
  if (!result.networks.empty()) {
    (*reply.mutable_parameters())["network_device"].set_string_param(result.networks.back().device);
  }
  BufferPool& pool = service_.engine().stores().pool;
  const bool named = !message_.outputs().empty();
  const int count = named ? message_.outputs_size() : static_cast<int>(result.outputs.size());
  for (int i = 0; i < count; ++i) {
    Result::Output& output = result.outputs[i];
    if (!named && output.data.data() == nullptr) continue;  // it went to a resident tensor
    inference::InferTensor& tensor = *reply.add_outputs();
    tensor.set_name(named ? message_.outputs(i).name() : output.name);
    if (named) *tensor.mutable_parameters() = message_.outputs(i).parameters();
    if (model_->onnx != nullptr && model_->onnx->select != nullptr) {
      const std::vector<int64_t> rows = model_->onnx->select(output);
      output.type = {DType::kInt64, {std::ssize(rows) / 3, 3}};
      TM_ASSIGN_OR_RETURN(output.data, pool.Take(output.type.bytes()));
      std::ranges::copy(rows, reinterpret_cast<int64_t*>(output.data.data()));
    }
    if (named && class_counts_[i] > 0) {
      TM_ASSIGN_OR_RETURN(Classes classes, Classify(output, class_counts_[i], pool));
      tensor.set_datatype(kBytesDatatype);
      tensor.mutable_shape()->Assign(classes.shape.begin(), classes.shape.end());
      output.data = std::move(classes.strings);
    } else {
      tensor.set_datatype(DatatypeName(output.type.dtype));
      tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
    }
    encoded.contents.push_back(std::move(output.data));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::service::kserve
