#include "server/doors/http/infer_json.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/message_json.h"
#include "server/doors/http/tensor_json.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/parameters.h"

namespace tensormill::http {
namespace {

namespace kserve = service::kserve;
using ParameterMap = kserve::Parameters::Map;

// A list or an object becomes its text, which is how a list of integers is given over gRPC.
absl::Status ReadParameters(const JsonValue& owner, ParameterMap& parameters) {
  TM_ASSIGN_OR_RETURN(const JsonValue* object, owner.Find("parameters", JsonKind::kObject));
  if (object == nullptr) return absl::OkStatus();
  for (const JsonValue& value : object->items) {
    if (value.kind == JsonKind::kNull) continue;
    inference::InferParameter& parameter = parameters[value.name];
    const std::string_view number = value.kind == JsonKind::kNumber ? value.source : "";
    if (value.kind == JsonKind::kBool) {
      parameter.set_bool_param(value.text == "true");
    } else if (int64_t integer = 0; ReadsWhole(number, integer)) {
      parameter.set_int64_param(integer);
    } else if (uint64_t large = 0; ReadsWhole(number, large)) {
      parameter.set_uint64_param(large);
    } else if (double real = 0; ReadsWhole(number, real)) {
      parameter.set_double_param(real);
    } else {
      parameter.set_string_param(value.kind == JsonKind::kString ? value.text
                                                                 : std::string(value.source));
    }
  }
  return absl::OkStatus();
}

// Stock clients may add any query for a proxy's sake, so only one that means something is refused.
absl::Status CheckQueryIsIdle(const Call& call, const kserve::Model& model) {
  constexpr const char* kParameters[] = {"device",       "placement",   "priority",
                                         "sequence_end", "sequence_id", "sequence_start",
                                         "timeout"};
  TM_ASSIGN_OR_RETURN(const auto query, call.Query());
  for (const auto& [name, value] : query) {
    const bool is_input = model.pipeline != nullptr &&
                          std::ranges::count(model.pipeline->inputs, name, &Input::name) > 0;
    if (!is_input && std::ranges::count(kParameters, name) == 0) continue;
    return Invalid("the query has ", Quoted(name), ", expected that in the body, since it is JSON");
  }
  return absl::OkStatus();
}

// Whether binary_data or binary_data_output asks for that form. It is `otherwise` if it is missing.
absl::StatusOr<bool> WantsBinary(const ParameterMap& map, const char* name, bool otherwise) {
  kserve::Parameters parameters(map);
  const bool binary = parameters.Flag(name).value_or(otherwise);
  TM_RETURN_IF_ERROR(parameters.status());
  return binary;
}

// Of a BYTES tensor, in which each string follows its length.
std::string StringsAsJson(std::string_view bytes) {
  std::string json;
  for (uint32_t length = 0; bytes.size() >= sizeof(length);
       bytes.remove_prefix(sizeof(length) + length)) {
    std::memcpy(&length, bytes.data(), sizeof(length));
    absl::StrAppend(&json, json.empty() ? "" : ",",
                    JsonString(bytes.substr(sizeof(length), length)));
  }
  return json;
}

class InferJsonCodec final : public service::Codec {
 public:
  InferJsonCodec(kserve::Inference inference, const JsonBudget& budget,
                 std::shared_ptr<InferReply> reply)
      : inference_(std::move(inference)), budget_(budget), reply_(std::move(reply)) {}

  absl::StatusOr<Request> Decode(const Call& call) {
    TM_ASSIGN_OR_RETURN(const kserve::Model* model, inference_.FindModel(*this));
    Exchange& exchange = *call.exchange;
    if (call.binary_offset == 0) {
      binary_by_default_ = true;
      TM_RETURN_IF_ERROR(ReadBareTensor(*model, std::move(exchange.binary), call));
    } else if (!call.binary_offset && IsPictureFile(call.body())) {
      TM_RETURN_IF_ERROR(ReadBareTensor(*model, std::move(exchange.body), call));
    } else {
      TM_RETURN_IF_ERROR(CheckQueryIsIdle(call, *model));
      TM_RETURN_IF_ERROR(ReadRequest(call.body(), exchange.binary));
    }
    return inference_.Decode(std::exchange(raw_, {}), *this);
  }

  service::WireWriter Encode(Result& result, double seconds) override {
    auto [message, contents, wrote_state] = inference_.Encode(result, seconds);
    if (!result.status.ok()) return {};
    google::protobuf::RepeatedPtrField<inference::InferTensor> outputs;
    outputs.Swap(message.mutable_outputs());
    std::string json = "{";
    AppendMembers(message, {.omits_defaults = true}, json);
    reply_->body.AppendText(json + R"(,"outputs":[)");
    for (int i = 0; i < outputs.size(); ++i) {
      const bool binary = i < std::ssize(binary_outputs_) ? binary_outputs_[i] : binary_by_default_;
      reply_->body.AppendText(i > 0 ? "," : "");
      WriteOutput(outputs[i], std::move(contents[i]), binary);
    }
    reply_->body.AppendText("]}\n");
    return {};
  }

 private:
  inference::ModelInferRequest& message() { return inference_.message(); }

  absl::Status ReadRequest(std::string_view body, Block& binary) {
    TM_ASSIGN_OR_RETURN(const JsonValue root, ParseJson(body, budget_));
    // The URL names the model. KServe's SDK repeats that here.
    TM_RETURN_IF_ERROR(root.CheckMembers(
        {"id", "parameters", "inputs", "outputs", "model_name", "model_version"}));
    TM_ASSIGN_OR_RETURN(*message().mutable_id(), root.FindString("id"));
    TM_RETURN_IF_ERROR(ReadParameters(root, *message().mutable_parameters()));
    TM_ASSIGN_OR_RETURN(binary_by_default_, WantsBinary(message().parameters(),
                                                        "binary_data_output", binary_by_default_));
    const int64_t binary_bytes = binary.bytes();
    TM_RETURN_IF_ERROR(ForEach(root, "inputs", "input ",
                               [&](const JsonValue& input) { return ReadInput(input, binary); }));
    if (binary_used_ != binary_bytes) {
      return Invalid("the body has ", binary_bytes, " bytes after its JSON, expected ",
                     binary_used_, ", the sum of each input's binary_data_size");
    }
    return ForEach(root, "outputs", "output ",
                   [&](const JsonValue& output) { return ReadOutput(output); });
  }

  static absl::Status ForEach(const JsonValue& root, const char* field, const char* kind,
                              absl::FunctionRef<absl::Status(const JsonValue&)> read) {
    TM_ASSIGN_OR_RETURN(const JsonValue* list, root.Find(field, JsonKind::kList));
    for (size_t i = 0; list != nullptr && i < list->items.size(); ++i) {
      if (const absl::Status status = read(list->items[i]); !status.ok())
        return At(status, kind, i);
    }
    return absl::OkStatus();
  }

  absl::Status ReadInput(const JsonValue& input, Block& binary) {
    TM_RETURN_IF_ERROR(input.CheckMembers({"name", "shape", "datatype", "parameters", "data"}));
    inference::InferTensor& tensor = *message().add_inputs();
    TM_ASSIGN_OR_RETURN(*tensor.mutable_name(), input.FindString("name"));
    TM_ASSIGN_OR_RETURN(*tensor.mutable_datatype(), input.FindString("datatype"));
    TM_ASSIGN_OR_RETURN(const JsonValue* shape, input.Find("shape", JsonKind::kList));
    if (shape == nullptr) return Invalid("shape is missing, expected a list of sizes");
    for (const JsonValue& item : shape->items) {
      const std::optional<int64_t> size = item.AsInteger<int64_t>();
      if (!size) return shape->Refuse("integers");
      tensor.add_shape(*size);
    }
    TM_RETURN_IF_ERROR(ReadParameters(input, *tensor.mutable_parameters()));
    kserve::Parameters parameters(tensor.parameters());
    const std::optional<int64_t> bytes = parameters.Integer("binary_data_size", 0);
    TM_RETURN_IF_ERROR(parameters.status());
    const JsonValue* data = input.Find("data");
    const bool is_shared = tensor.parameters().contains("shared_memory_region");
    if (const int sources = int{bytes.has_value()} + int{data != nullptr} + int{is_shared};
        sources != 1) {
      return Invalid("has ", sources, " of data, binary_data_size and shared memory, expected one");
    }
    if (is_shared) return absl::OkStatus();
    if (bytes) return TakeBinary(binary, *bytes);
    return ReadData(tensor, data->source, "data");
  }

  absl::Status ReadData(const inference::InferTensor& tensor, std::string_view text,
                        const std::string& name) {
    if (tensor.datatype() == kserve::kBytesDatatype) {
      return absl::UnimplementedError(
          "BYTES in JSON is not supported, since it is text; a file can come as binary data");
    }
    TM_ASSIGN_OR_RETURN(const DType dtype, kserve::FromDatatypeName(tensor.datatype()));
    const TensorType type{dtype, Dims(tensor.shape().begin(), tensor.shape().end())};
    // MLServer's codec for numpy writes NaN as null.
    const auto hint = tensor.parameters().find("content_type");
    const bool null_is_nan =
        hint != tensor.parameters().end() && hint->second.string_param() == "np";
    TM_ASSIGN_OR_RETURN(Block block, ParseElements(text, type, name, budget_, null_is_nan));
    raw_.push_back(std::make_shared<const Block>(std::move(block)));
    return absl::OkStatus();
  }

  // A tensor that is all of the binary part is not copied.
  absl::Status TakeBinary(Block& binary, int64_t bytes) {
    const std::string_view rest = binary.view().substr(std::min(binary_used_, binary.bytes()));
    if (bytes > std::ssize(rest)) {
      return Invalid("binary_data_size is ", bytes, ", and the body has ", rest.size(),
                     " bytes left after the JSON that Inference-Header-Content-Length counts");
    }
    binary_used_ += bytes;
    Block block;
    if (bytes == binary.bytes()) {
      block = std::exchange(binary, {});
    } else {
      TM_ASSIGN_OR_RETURN(block, budget_.pool.Copy(rest.substr(0, bytes)));
    }
    raw_.push_back(std::make_shared<const Block>(std::move(block)));
    return absl::OkStatus();
  }

  absl::Status ReadOutput(const JsonValue& output) {
    TM_RETURN_IF_ERROR(output.CheckMembers({"name", "parameters"}));
    auto& asked = *message().add_outputs();
    TM_ASSIGN_OR_RETURN(*asked.mutable_name(), output.FindString("name"));
    TM_RETURN_IF_ERROR(ReadParameters(output, *asked.mutable_parameters()));
    TM_ASSIGN_OR_RETURN(const bool binary,
                        WantsBinary(asked.parameters(), "binary_data", binary_by_default_));
    binary_outputs_.push_back(binary);
    return absl::OkStatus();
  }

  // The body is the one input that has no default. The query has other inputs, and parameters.
  absl::Status ReadBareTensor(const kserve::Model& model, Block bytes, const Call& call) {
    const service::Pipeline* pipeline = model.pipeline;
    if (pipeline == nullptr)
      return Invalid("the body is a bare tensor, expected JSON, since ", model.name,
                     " has no types");
    TM_ASSIGN_OR_RETURN(const auto query, call.Query());
    std::vector<const Input*> open;
    for (const Input& input : pipeline->inputs) {
      const bool is_given =
          std::ranges::any_of(query, [&](auto& one) { return one.first == input.name; });
      if (!is_given && std::holds_alternative<std::monostate>(input.source)) open.push_back(&input);
    }
    if (open.size() != 1) {
      return Invalid("the body is one tensor, and ", model.name, " needs ", open.size(),
                     "; the query can give those that are a few numbers, as NAME=0.5");
    }
    const Input& input = *open.front();
    // The bytes of a file would fit some tensors of pixels, by chance.
    if (!call.binary_offset && !pipeline->TakesPictureFile(input)) {
      return Invalid("the body is a picture file, and the input ", Quoted(input.name), " of ",
                     model.name, " is ", ToString(input.rule->type),
                     "; expected a pipeline that gives its input to a decode step");
    }
    TM_RETURN_IF_ERROR(
        Declare(input, bytes.bytes() / ElementBytes(input.rule->type.dtype)).status());
    raw_.push_back(std::make_shared<const Block>(std::move(bytes)));
    for (const auto& [name, value] : query) {
      const auto found = std::ranges::find(pipeline->inputs, name, &Input::name);
      if (found != pipeline->inputs.end()) {
        const absl::Status status = ReadQueryInput(*found, value);
        if (!status.ok()) return At(status, "the query's ", Quoted(name));
      } else if (!message().mutable_parameters()->contains(name)) {
        (*message().mutable_parameters())[name].set_string_param(value);
      } else {
        return Invalid("parameter ", Quoted(name), " is given twice, expected once");
      }
    }
    TM_ASSIGN_OR_RETURN(binary_by_default_, WantsBinary(message().parameters(),
                                                        "binary_data_output", binary_by_default_));
    return absl::OkStatus();
  }

  absl::Status ReadQueryInput(const Input& input, const std::string& numbers) {
    const auto add_quoted = [](std::string* json, absl::string_view number) {
      *json += JsonString(std::string(absl::StripAsciiWhitespace(number)));
    };
    const std::string list = absl::StrJoin(absl::StrSplit(numbers, ','), ",", add_quoted);
    TM_ASSIGN_OR_RETURN(const auto* tensor, Declare(input, 1 + std::ranges::count(numbers, ',')));
    return ReadData(*tensor, absl::StrCat("[", list, "]"), "the value");
  }

  // Adds the input to the message, with a free size that gives it `count` elements.
  absl::StatusOr<const inference::InferTensor*> Declare(const Input& input, int64_t count) {
    const TensorType& type = input.rule->type;
    if (std::ranges::count(type.shape, -1) > 1) {
      return Invalid("the input ", Quoted(input.name), " is ", ToString(type),
                     ", whose sizes a length does not tell; expected JSON with its shape");
    }
    for (const int64_t size : type.shape) count /= std::max<int64_t>(size, 1);
    inference::InferTensor& tensor = *message().add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(kserve::DatatypeName(type.dtype));
    for (const int64_t size : type.shape) tensor.add_shape(size == -1 ? count : size);
    return &tensor;
  }

  void WriteOutput(inference::InferTensor& tensor, Block block, bool binary) {
    const bool is_shared = tensor.parameters().contains("shared_memory_region");
    // Triton's C++ client takes any parameters here to mean that the output is binary.
    tensor.clear_parameters();
    if (binary && !is_shared)
      (*tensor.mutable_parameters())["binary_data_size"].set_int64_param(block.bytes());
    std::string json = "{";
    AppendMembers(tensor, {.omits_defaults = true}, json);
    ReplyBody& body = reply_->body;
    body.AppendText(json);
    if (binary && !is_shared) {
      reply_->has_binary = true;
      reply_->binary.push_back(std::move(block));
    } else if (!is_shared) {
      body.AppendText(R"(,"data":[)");
      if (const absl::StatusOr<DType> dtype = kserve::FromDatatypeName(tensor.datatype());
          dtype.ok()) {
        const int64_t count = block.bytes() / ElementBytes(*dtype);
        body.AppendTensor(std::move(block), *dtype, count, ReplyBody::Form::kNumbers);
      } else {
        body.AppendText(StringsAsJson(block.view()));
      }
      body.AppendText("]");
    }
    body.AppendText("}");
  }

  kserve::Inference inference_;
  const JsonBudget budget_;
  const std::shared_ptr<InferReply> reply_;
  std::vector<InlineData> raw_;
  int64_t binary_used_ = 0;
  bool binary_by_default_ = false;
  std::vector<bool> binary_outputs_;  // of those that were asked for
};

}  // namespace

std::unique_ptr<service::Codec> DecodeInferJson(kserve::Inference inference, const Call& call,
                                                std::shared_ptr<InferReply> reply) {
  auto codec =
      std::make_unique<InferJsonCodec>(std::move(inference), call.budget(), std::move(reply));
  codec->request = codec->Decode(call);
  return codec;
}

Response ToResponse(InferReply reply) {
  if (!reply.has_binary) return {.body = std::move(reply.body)};
  reply.body.Measure();
  Response response{
      .content_type = "application/octet-stream",
      .headers = absl::StrCat("Inference-Header-Content-Length: ", *reply.body.size(), "\r\n"),
      .body = std::move(reply.body)};
  for (Block& block : reply.binary) {
    const int64_t bytes = block.bytes();
    response.body.AppendTensor(std::move(block), DType::kUInt8, bytes, ReplyBody::Form::kBytes);
  }
  return response;
}

}  // namespace tensormill::http
