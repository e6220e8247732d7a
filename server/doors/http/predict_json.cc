#include "server/doors/http/predict_json.h"

#include <map>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/json_span.h"
#include "server/doors/http/tensor_json.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/inputs.h"
#include "server/service/kserve/tf_serving.h"

namespace tensormill::http {
namespace {

namespace kserve = service::kserve;

// Whether the first name in it is the one that a file has, as in [{"b64": "..."}].
bool BeginsWithFile(const JsonSpan& value) {
  const std::string_view text = value.text();
  const size_t name = std::min(text.find_first_not_of("[{ \t\r\n"), text.size());
  return value.has_objects() && text.substr(name).starts_with(R"("b64")");
}

class PredictJsonCodec final : public service::Codec {
 public:
  PredictJsonCodec(kserve::Inference inference, const JsonBudget& budget,
                   std::shared_ptr<Prediction> prediction)
      : inference_(std::move(inference)), budget_(budget), prediction_(std::move(prediction)) {}

  absl::StatusOr<Request> Decode(tensorflow::serving::ModelSpec spec, std::string_view body) {
    TM_ASSIGN_OR_RETURN(const JsonSpan tensors, ReadRoot(body, spec));
    inference::ModelInferRequest& message = inference_.message();
    message.set_model_name(spec.name());
    TM_ASSIGN_OR_RETURN(*message.mutable_model_version(), kserve::VersionOf(spec));
    TM_ASSIGN_OR_RETURN(model_, inference_.FindModel(*this));
    Columns columns;
    TM_RETURN_IF_ERROR(ReadTensors(tensors, columns));

    std::vector<std::string> names;
    for (const auto& [name, column] : columns) names.push_back(name);
    TM_RETURN_IF_ERROR(kserve::OrderInputs(*model_, names));
    std::vector<InlineData> raw;
    for (const std::string& name : names) {
      Column& column = columns.at(name);
      inference::InferTensor& tensor = *message.add_inputs();
      tensor.set_name(name);
      if (column.file) {
        tensor.set_datatype(kserve::kBytesDatatype);
        tensor.mutable_contents()->add_bytes_contents(column.file->data(), column.file->bytes());
        continue;
      }
      tensor.set_datatype(kserve::DatatypeName(column.type.dtype));
      if (has_named_rows_) tensor.add_shape(column.parts);
      for (const int64_t size : column.type.shape) tensor.add_shape(size);
      TM_ASSIGN_OR_RETURN(Block block, budget_.pool.Copy(column.elements.view()));
      raw.push_back(std::make_shared<const Block>(std::move(block)));
    }
    return inference_.Decode(raw, *this);
  }

  service::WireWriter Encode(Result& result, double seconds) override {
    for (const Result::Output& output : result.outputs) {
      const Dims& shape = output.type.shape;
      if (!prediction_->rows || output.data.data() == nullptr) continue;
      if (!shape.empty() && shape.front() == prediction_->rows) continue;
      // A refusal would come after the write.
      if (inference_.writes_state()) {
        prediction_->rows.reset();
        break;
      }
      result.status.Update(Invalid("output ", Quoted(output.name), " is ", ToString(output.type),
                                   ", expected a row for each of the ", *prediction_->rows,
                                   " instances; a request with inputs in their place has no rows"));
    }
    prediction_->reply = inference_.Encode(result, seconds);
    return {};
  }

 private:
  // An input, which may come in a part for each instance.
  struct Column {
    service::GrowingBlock elements;
    TensorType type;  // of a part
    int64_t parts = 0;
    InlineData file;
  };
  using Columns = std::map<std::string, Column>;

  // Gives the value of `inputs` or of `instances`.
  absl::StatusOr<JsonSpan> ReadRoot(std::string_view body, tensorflow::serving::ModelSpec& spec) {
    TM_ASSIGN_OR_RETURN(const std::string_view text, JsonText(body));
    TM_ASSIGN_OR_RETURN(const JsonSpan root, JsonSpan::Of(text, budget_));
    if (!root.is_object()) return Invalid("the body is ", Quoted(text), ", expected an object");
    std::optional<JsonSpan> tensors;
    TM_RETURN_IF_ERROR(root.ForEach([&](const std::string& name, const JsonSpan& value) {
      if (name == "signature_name") {
        TM_ASSIGN_OR_RETURN(*spec.mutable_signature_name(), value.String("signature_name"));
        return absl::OkStatus();
      }
      if (name != "inputs" && name != "instances") {
        return Invalid("the field ", Quoted(name),
                       " is unknown, expected one of inputs, instances, signature_name");
      }
      if (tensors) return Invalid("the request has inputs or instances twice, expected once");
      tensors = value;
      if (name == "inputs") return absl::OkStatus();
      if (!value.is_list())
        return Invalid("instances is ", Quoted(value.text()), ", expected a list");
      prediction_->rows = value.shape().front();
      return absl::OkStatus();
    }));
    if (tensors) return *std::move(tensors);
    return Invalid("the request has neither inputs nor instances, expected one of them");
  }

  absl::Status ReadTensors(const JsonSpan& tensors, Columns& columns) {
    int64_t row = 0;
    const auto read = [&](const std::string& name, const JsonSpan& value) {
      const absl::Status status = ReadPart(name, value, row, columns);
      return status.ok() ? status : At(status, "input ", Quoted(name));
    };
    if (!tensors.has_objects() || BeginsWithFile(tensors)) {
      const Input* meant = model_->pipeline ? kserve::MainInput(*model_->pipeline) : nullptr;
      return read(meant != nullptr ? meant->name : "", tensors);
    }
    if (!prediction_->rows) {
      if (tensors.is_object()) return tensors.ForEach(read);
      return Invalid("inputs is a list of objects, expected a tensor or an object of tensors");
    }
    has_named_rows_ = true;
    return tensors.ForEach([&](const std::string& /*name*/, const JsonSpan& instance) {
      absl::Status status = instance.is_object()
                                ? instance.ForEach(read)
                                : Invalid("is ", Quoted(instance.text()), ", expected an object");
      for (const auto& [name, column] : columns) {
        if (column.parts <= row) status.Update(Invalid("input ", Quoted(name), " is missing"));
      }
      if (!status.ok()) return At(status, "instance ", row);
      return ++row, status;
    });
  }

  absl::Status ReadPart(const std::string& name, const JsonSpan& value, int64_t row,
                        Columns& columns) {
    TensorType type{DType::kFloat32, value.shape()};
    if (model_->pipeline != nullptr) {
      TM_ASSIGN_OR_RETURN(const Input* declared, model_->pipeline->FindInput(name, columns.size()));
      type.dtype = declared->rule->type.dtype;
    }
    Column& column =
        columns.try_emplace(name, Column{service::GrowingBlock(budget_.pool, INT64_MAX), type})
            .first->second;
    if (std::ssize(columns) > kMaxTensors)
      return Invalid("is one too many, expected at most ", kMaxTensors);
    if (column.parts > row) return Invalid("is given twice, expected once");
    if (column.parts++ < row) return Invalid("is not in the instances before this one");
    if (column.file || value.has_objects()) return ReadFile(value, row, column);
    TM_RETURN_IF_ERROR(CheckType(type));
    if (type != column.type) {
      return Invalid("is ", ToString(type), ", expected ", ToString(column.type),
                     " as in the first instance");
    }
    TM_ASSIGN_OR_RETURN(const Block block, ParseElements(value.text(), type, "the list", budget_));
    return column.elements.Append(block.view());
  }

  absl::Status ReadFile(const JsonSpan& value, int64_t row, Column& column) const {
    const auto refuse = [] {
      return Invalid(R"(expected numbers, or one file as {"b64": "..."})");
    };
    if (row > 0 || !(value.is_list() || value.is_object())) return refuse();
    TM_RETURN_IF_ERROR(value.ForEach([&](const std::string& name, const JsonSpan& entry) {
      if (value.is_list()) return ReadFile(entry, row, column);
      if (name != "b64" || column.file) return refuse();
      TM_ASSIGN_OR_RETURN(Block file, ParseBase64(entry.text(), name, budget_));
      column.file = std::make_shared<const Block>(std::move(file));
      return absl::OkStatus();
    }));
    return column.file ? absl::OkStatus() : refuse();
  }

  kserve::Inference inference_;
  const JsonBudget budget_;
  const std::shared_ptr<Prediction> prediction_;
  const kserve::Model* model_ = nullptr;
  bool has_named_rows_ = false;
};

}  // namespace

std::unique_ptr<service::Codec> DecodePredictJson(
    kserve::Inference inference, absl::StatusOr<tensorflow::serving::ModelSpec> spec,
    std::string_view body, const JsonBudget& budget, std::shared_ptr<Prediction> prediction) {
  auto codec =
      std::make_unique<PredictJsonCodec>(std::move(inference), budget, std::move(prediction));
  codec->request = spec.ok() ? codec->Decode(*std::move(spec), body) : spec.status();
  return codec;
}

}  // namespace tensormill::http
