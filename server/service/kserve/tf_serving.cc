#include "server/service/kserve/tf_serving.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/elements.h"
#include "server/service/kserve/datatypes.h"

namespace tensormill::service::kserve {
namespace {

namespace tf = tensorflow::serving;

struct TfType {
  tf::DataType number;
  std::string_view datatype;
};

constexpr auto kTfTypes = std::to_array<TfType>({
    {tf::DT_BOOL, "BOOL"},
    {tf::DT_INT8, "INT8"},
    {tf::DT_INT16, "INT16"},
    {tf::DT_INT32, "INT32"},
    {tf::DT_INT64, "INT64"},
    {tf::DT_UINT8, "UINT8"},
    {tf::DT_UINT16, "UINT16"},
    {tf::DT_UINT32, "UINT32"},
    {tf::DT_UINT64, "UINT64"},
    {tf::DT_HALF, "FP16"},
    {tf::DT_BFLOAT16, "BF16"},
    {tf::DT_FLOAT, "FP32"},
    {tf::DT_DOUBLE, "FP64"},
    {tf::DT_STRING, kBytesDatatype},
});
static_assert(kTfTypes.size() == kDTypeCount + 1, "a dtype has no number");

// From one of KServe's tensors to one of these.
void DescribeTensor(const auto& tensor, auto& described) {
  described.set_dtype(std::ranges::find(kTfTypes, tensor.datatype(), &TfType::datatype)->number);
  tf::TensorShape& shape = *described.mutable_tensor_shape();
  for (const int64_t size : tensor.shape()) shape.add_dim()->set_size(size);
}

void NameModel(const std::string& name, tf::ModelSpec& spec) {
  spec.set_name(name);
  spec.mutable_version()->set_value(1);
}

int64_t CountValues(const tf::Tensor& tensor) {
  return int64_t{tensor.float_val_size()} + tensor.double_val_size() + tensor.int_val_size() +
         tensor.string_val_size() + tensor.int64_val_size() + tensor.bool_val_size() +
         tensor.half_val_size() + tensor.uint32_val_size() + tensor.uint64_val_size();
}

absl::StatusOr<InlineData> PackValues(const tf::Tensor& tensor, TensorType type, BufferPool& pool) {
  const auto pack = [&](const auto& numbers, const char* field) {
    return PackElements(numbers, field, CountValues(tensor), type, pool);
  };
  if (type.dtype == DType::kBool) return pack(tensor.bool_val(), "bool_val");
  if (type.dtype == DType::kInt64) return pack(tensor.int64_val(), "int64_val");
  if (type.dtype == DType::kUInt32) return pack(tensor.uint32_val(), "uint32_val");
  if (type.dtype == DType::kUInt64) return pack(tensor.uint64_val(), "uint64_val");
  if (type.dtype == DType::kFloat32) return pack(tensor.float_val(), "float_val");
  if (type.dtype == DType::kFloat64) return pack(tensor.double_val(), "double_val");
  if (!IsFloat(type.dtype)) return pack(tensor.int_val(), "int_val");
  type.dtype = DType::kUInt16;
  return pack(tensor.half_val(), "half_val");
}

class PredictCodec final : public Codec {
 public:
  PredictCodec(Inference inference, BufferPool& pool)
      : inference_(std::move(inference)), pool_(pool) {}

  absl::StatusOr<Request> Decode(Wire wire) {
    constexpr int kPath[] = {tf::PredictRequest::kInputsFieldNumber, kMapValue,
                             tf::Tensor::kTensorContentFieldNumber};
    Payloads payloads;
    tf::PredictRequest given;
    TM_RETURN_IF_ERROR(payloads.Parse(wire, kPath, pool_, given));
    inference::ModelInferRequest& message = inference_.message();
    message.set_model_name(given.model_spec().name());
    TM_ASSIGN_OR_RETURN(*message.mutable_model_version(), VersionOf(given.model_spec()));
    TM_ASSIGN_OR_RETURN(const Model* model, inference_.FindModel(*this));
    for (const std::string& name : given.output_filter()) message.add_outputs()->set_name(name);
    std::vector<std::string> names;
    for (const auto& [name, tensor] : given.inputs()) names.push_back(name);
    TM_RETURN_IF_ERROR(OrderInputs(*model, names));
    std::vector<InlineData> raw;
    for (const std::string& name : names) {
      const absl::Status status = AddInput(name, given.mutable_inputs()->at(name), payloads, raw);
      if (!status.ok()) return At(status, "input ", Quoted(name));
    }
    return inference_.Decode(raw, *this);
  }

  WireWriter Encode(Result& result, double seconds) override {
    auto [message, contents, wrote_state] = inference_.Encode(result, seconds);
    WireWriter writer;
    for (int i = 0; i < message.outputs_size(); ++i) {
      tf::Tensor tensor;
      DescribeTensor(message.outputs(i), tensor);
      WireWriter value;
      value.AppendFields(tensor);
      value.AppendBytesField(tf::Tensor::kTensorContentFieldNumber, std::move(contents[i]));
      WireWriter key;
      key.AppendBytes(message.outputs(i).name());
      WireWriter entry;
      entry.AppendMessageField(kMapKey, std::move(key));
      entry.AppendMessageField(kMapValue, std::move(value));
      writer.AppendMessageField(tf::PredictResponse::kOutputsFieldNumber, std::move(entry));
    }
    tf::PredictResponse reply;
    NameModel(message.model_name(), *reply.mutable_model_spec());
    reply.mutable_model_spec()->set_signature_name(kDefaultSignature);
    writer.AppendFields(reply);
    return writer;
  }

 private:
  // The fields of a map's entry.
  static constexpr int kMapKey = 1;
  static constexpr int kMapValue = 2;

  absl::Status AddInput(const std::string& name, tf::Tensor& tensor, const Payloads& payloads,
                        std::vector<InlineData>& raw) {
    const auto* type = std::ranges::find(kTfTypes, tensor.dtype(), &TfType::number);
    if (tensor.dtype() == tf::DT_INVALID) return Invalid("dtype is missing");
    if (type == kTfTypes.end()) {
      return absl::UnimplementedError(
          absl::StrCat("dtype is TensorFlow's type ", tensor.dtype(),
                       ", which is not supported: there are no complex or quantized types"));
    }
    inference::InferTensor& input = *inference_.message().add_inputs();
    input.set_name(name);
    input.set_datatype(std::string(type->datatype));
    for (const tf::TensorShape::Dim& dim : tensor.tensor_shape().dim()) input.add_shape(dim.size());
    if (tensor.dtype() == tf::DT_STRING) {
      input.mutable_contents()->mutable_bytes_contents()->Swap(tensor.mutable_string_val());
    } else if (tensor.tensor_content().empty()) {
      TM_ASSIGN_OR_RETURN(const DType dtype, FromDatatypeName(input.datatype()));
      const Dims shape(input.shape().begin(), input.shape().end());
      TM_ASSIGN_OR_RETURN(raw.emplace_back(), PackValues(tensor, {dtype, shape}, pool_));
    } else if (CountValues(tensor) == 0) {
      raw.push_back(payloads.Get(tensor.tensor_content()));
    } else {
      return Invalid("has a list of values beside tensor_content, expected one source");
    }
    return absl::OkStatus();
  }

  Inference inference_;
  BufferPool& pool_;
};

}  // namespace

absl::StatusOr<std::string> VersionOf(const tf::ModelSpec& spec) {
  if (!spec.version_label().empty()) {
    return Invalid("version_label is ", Quoted(spec.version_label()),
                   ", expected none, since no version has a label");
  }
  if (!spec.signature_name().empty() && spec.signature_name() != kDefaultSignature) {
    return Invalid("signature_name is ", Quoted(spec.signature_name()), ", expected ",
                   kDefaultSignature);
  }
  return spec.version().value() == 0 ? "" : absl::StrCat(spec.version().value());
}

absl::Status OrderInputs(const Model& model, std::vector<std::string>& names) {
  std::ranges::sort(names);
  if (model.onnx == nullptr || names.size() < 2) return absl::OkStatus();
  const std::vector<std::string> given = names;
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = absl::StrCat("input", i);
    if (std::ranges::binary_search(given, names[i])) continue;
    return Invalid(model.name, ": input ", Quoted(names[i]),
                   " is missing, expected the names input0, input1 and so on for ",
                   model.onnx->inputs);
  }
  return absl::OkStatus();
}

std::unique_ptr<Codec> DecodePredict(Inference inference, Wire wire, BufferPool& pool) {
  auto codec = std::make_unique<PredictCodec>(std::move(inference), pool);
  codec->request = codec->Decode(wire);
  return codec;
}

absl::StatusOr<tf::SignatureDefMap> SignaturesOf(const KServe& kserve, const tf::ModelSpec& spec) {
  inference::ModelMetadataRequest request;
  request.set_name(spec.name());
  TM_ASSIGN_OR_RETURN(*request.mutable_version(), VersionOf(spec));
  inference::ModelMetadataResponse metadata;
  TM_RETURN_IF_ERROR(kserve.ModelMetadata(request, metadata));
  tf::SignatureDefMap signatures;
  auto& signature = (*signatures.mutable_signature_def())[kDefaultSignature];
  signature.set_method_name("tensorflow/serving/predict");
  const auto describe = [](const auto& tensors, auto& described) {
    for (const auto& tensor : tensors) {
      described[tensor.name()].set_name(tensor.name());
      DescribeTensor(tensor, described[tensor.name()]);
    }
  };
  describe(metadata.inputs(), *signature.mutable_inputs());
  describe(metadata.outputs(), *signature.mutable_outputs());
  return signatures;
}

absl::Status GetModelMetadata(const KServe& kserve, const tf::GetModelMetadataRequest& request,
                              tf::GetModelMetadataResponse& reply) {
  constexpr const char* kField = "signature_def";
  for (const std::string& field : request.metadata_field()) {
    if (field != kField) return Invalid("metadata_field is ", Quoted(field), ", expected ", kField);
  }
  TM_ASSIGN_OR_RETURN(const tf::SignatureDefMap signatures,
                      SignaturesOf(kserve, request.model_spec()));
  NameModel(request.model_spec().name(), *reply.mutable_model_spec());
  auto& packed = (*reply.mutable_metadata())[kField];
  packed.set_type_url("type.googleapis.com/" + signatures.GetTypeName());
  packed.set_value(signatures.SerializeAsString());
  return absl::OkStatus();
}

absl::Status GetModelStatus(const KServe& kserve, const tf::GetModelStatusRequest& request,
                            tf::GetModelStatusResponse& reply) {
  TM_ASSIGN_OR_RETURN(const std::string version, VersionOf(request.model_spec()));
  TM_ASSIGN_OR_RETURN(const Model model,
                      kserve.models().Find(request.model_spec().name(), version));
  const absl::Status ready = model.CheckReady();
  auto& listed = *reply.add_model_version_status();
  listed.set_version(1);
  listed.set_state(ready.ok() ? tf::GetModelStatusResponse::AVAILABLE
                              : tf::GetModelStatusResponse::END);
  listed.mutable_status()->set_error_code(ready.raw_code());
  listed.mutable_status()->set_error_message(std::string(ready.message()));
  return absl::OkStatus();
}

}  // namespace tensormill::service::kserve
