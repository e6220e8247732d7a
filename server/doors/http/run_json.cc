#include "server/doors/http/run_json.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "server/doors/http/exchange.h"
#include "server/doors/http/message_json.h"
#include "server/doors/http/tensor_json.h"
#include "server/service/run_message.h"

namespace tensormill::http {
namespace {

constexpr JsonStyle kNativeStyle{.quotes_int64 = true, .omits_defaults = true};

const std::string& ListOfValues(DType dtype) {
  return v1::Values::descriptor()->FindFieldByNumber(service::ValuesField(dtype))->name();
}

class RunJsonCodec final : public service::Codec {
 public:
  explicit RunJsonCodec(std::shared_ptr<ReplyBody> reply) : reply_(std::move(reply)) {}

  absl::StatusOr<Request> Decode(service::Service& service, const Call& call) {
    const JsonBudget budget = call.budget();
    if (call.body().empty()) return Invalid("the body is empty, expected a RunRequest in JSON");
    if (call.exchange->head.target.find('?') != std::string::npos)
      return Invalid("the URL has a query, expected all of the request in its body");
    TM_ASSIGN_OR_RETURN(const JsonValue root, ParseJson(call.body(), budget));
    TM_RETURN_IF_ERROR(FromJson(root, message_));
    if (message_.inputs_size() > 0)
      TM_RETURN_IF_ERROR(root.Find("inputs", JsonKind::kList).status());
    catalogue = service.catalogue();
    values_by_default_ = std::ranges::any_of(message_.inputs(), &v1::Tensor::has_values) &&
                         std::ranges::none_of(message_.inputs(), &v1::Tensor::has_raw);
    for (v1::Output& asked : *message_.mutable_outputs()) {
      if (asked.encoding() == v1::Output::DEFAULT && values_by_default_)
        asked.set_encoding(v1::Output::VALUES);
    }
    // Elements pass by the message, where `raw` has a number in their place.
    std::vector<InlineData> elements;
    for (int i = 0; i < message_.inputs_size(); ++i) {
      const absl::Status status = ReadElements(root.Find("inputs")->items[i], i, budget, elements);
      if (!status.ok()) return At(status, "input ", i);
    }
    const auto resolve = [&](const std::string& raw) -> absl::StatusOr<InlineData> {
      return elements[std::stoul(raw)];
    };
    TM_ASSIGN_OR_RETURN(Request decoded,
                        service::DecodeRequest(*catalogue, budget.pool, message_, resolve, op));
    timeout_seconds = message_.timeout_seconds();
    decoded.replies_with_values = false;  // text is made of the elements themselves
    return decoded;
  }

  service::WireWriter Encode(Result& result, double /*seconds*/) override {
    if (!result.status.ok()) return {};
    reply_->AppendText(R"({"outputs":[)");
    for (int i = 0; i < service::ReplyOutputCount(message_, result); ++i) {
      reply_->AppendText(i > 0 ? "," : "");
      WriteOutput(service::AskedOutput(message_, i), result.outputs[i]);
    }
    v1::RunResponse rest;
    rest.set_id(message_.id());
    *rest.mutable_signatures() = message_.if_signatures();
    (message_.plan_only() ? service::DescribeNetworks : service::DescribeRun)(result, rest);
    std::string json = "]";
    AppendMembers(rest, kNativeStyle, json);
    reply_->AppendText(json + "}\n");
    return {};
  }

 private:
  // What the pipeline declares for plain numbers. If there is none, DecodeRequest says why.
  std::optional<DType> ImpliedType(const v1::Tensor& tensor, int position) const {
    const auto found = catalogue->pipelines.find(message_.pipeline());
    if (found == catalogue->pipelines.end()) return std::nullopt;
    const absl::StatusOr<const Input*> input = found->second.FindInput(tensor.name(), position);
    return input.ok() ? std::optional((*input)->rule->type.dtype) : std::nullopt;
  }

  absl::Status ReadElements(const JsonValue& json, int position, const JsonBudget& budget,
                            std::vector<InlineData>& elements) {
    v1::Tensor& tensor = *message_.mutable_inputs(position);
    Block block;
    if (tensor.has_raw()) {
      TM_ASSIGN_OR_RETURN(block, ParseBase64(json.Find("raw")->source, "raw", budget));
    } else if (tensor.has_values()) {
      const JsonValue& values = *json.Find("values");
      TM_RETURN_IF_ERROR(values.CheckMembers({"floats", "doubles", "ints", "uints", "bools"}));
      const std::optional<DType> given = service::FromProto(tensor.dtype());
      const std::optional<DType> dtype = given ? given : ImpliedType(tensor, position);
      if (!dtype) return absl::OkStatus();
      const JsonValue* list = nullptr;
      for (const JsonValue& one : values.items) {
        // Some writers give every list, with the others empty.
        if (one.kind == JsonKind::kNull ||
            one.source.find_first_not_of("[] \t\r\n") == std::string_view::npos)
          continue;
        if (list != nullptr) return Invalid("values has several lists, expected one");
        list = &one;
      }
      if (given && list != nullptr && list->name != ListOfValues(*given)) {
        return Invalid("numbers are in the wrong list, expected all in values.",
                       ListOfValues(*given), " for ", DTypeName(*given));
      }
      const TensorType type{*dtype, Dims(tensor.shape().begin(), tensor.shape().end())};
      TM_ASSIGN_OR_RETURN(
          block, ParseElements(list != nullptr ? list->source : "[]", type, "values", budget));
      tensor.set_dtype(service::ToProto(*dtype));
    } else {
      return absl::OkStatus();
    }
    tensor.set_raw(std::to_string(elements.size()));
    elements.push_back(std::make_shared<const Block>(std::move(block)));
    return absl::OkStatus();
  }

  void WriteOutput(const v1::Output& asked, Result::Output& output) {
    using enum ReplyBody::Form;
    v1::Tensor tensor;
    service::DescribeOutput(asked, output, tensor);
    std::string json = "{";
    AppendMembers(tensor, kNativeStyle, json);
    reply_->AppendText(json);
    if (output.data.data() == nullptr) return reply_->AppendText("}");
    const DType dtype = output.type.dtype;
    const bool values = asked.encoding() == v1::Output::DEFAULT
                            ? values_by_default_
                            : asked.encoding() == v1::Output::VALUES;
    const bool is_integer = dtype != DType::kBool && !IsFloat(dtype);
    reply_->AppendText(values ? absl::StrCat(R"(,"values":{")", ListOfValues(dtype), R"(":[)")
                              : R"(,"raw":")");
    reply_->AppendTensor(std::move(output.data), dtype, output.type.count(),
                         !values      ? kBase64
                         : is_integer ? kQuotedNumbers
                                      : kNumbers);
    reply_->AppendText(values ? "]}}" : "\"}");
  }

  const std::shared_ptr<ReplyBody> reply_;
  v1::RunRequest message_;
  bool values_by_default_ = false;
};

}  // namespace

std::unique_ptr<service::Codec> DecodeRunJson(service::Service& service, const Call& call,
                                              std::shared_ptr<ReplyBody> reply) {
  auto codec = std::make_unique<RunJsonCodec>(std::move(reply));
  codec->request = codec->Decode(service, call);
  return codec;
}

}  // namespace tensormill::http
