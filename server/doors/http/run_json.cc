#include "server/doors/http/run_json.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/core/status_macros.h"
#include "server/doors/http/exchange.h"
#include "server/doors/http/json.h"
#include "server/service/run_message.h"

namespace tensormill::http {
namespace {

constexpr JsonStyle kNativeStyle{.quotes_int64 = true, .omits_defaults = true};

// Protobuf shows a syntax error on three lines, of which the last is a caret, and cuts no value.
absl::Status InOneLine(std::string message) {
  constexpr size_t kMaxBytes = 300;
  if (message.ends_with('^')) message.resize(std::min(message.rfind('\n'), message.size()));
  if (message.size() > kMaxBytes) message = message.substr(0, kMaxBytes) + "...";
  message = absl::CHexEscape(absl::StrReplaceAll(message, {{".\n", ", near: "}}));
  return Invalid("the body is no RunRequest in JSON: ",
                 absl::StrReplaceAll(message, {{"\\\"", "\""}, {"\\'", "'"}}));
}

const char* ListOfValues(DType dtype) {
  if (dtype == DType::kBool) return "bools";
  if (IsFloat(dtype)) return dtype == DType::kFloat64 ? "doubles" : "floats";
  return IsSigned(dtype) ? "ints" : "uints";
}

class RunJsonCodec final : public service::Codec {
 public:
  explicit RunJsonCodec(std::shared_ptr<ReplyBody> reply) : reply_(std::move(reply)) {}

  absl::StatusOr<Request> Decode(service::Service& service, std::string_view body) {
    BufferPool& pool = service.engine().stores().pool;
    TM_ASSIGN_OR_RETURN(const std::string_view text, JsonText(body));
    if (text.empty()) return Invalid("the body is empty, expected a RunRequest in JSON");
    // It is never touched, and stands for what the parser takes from the heap: copies of the text,
    // each number in two forms, and each message.
    TM_ASSIGN_OR_RETURN(const Block charge,
                        pool.Take(3 * std::ssize(text) + 32 * std::ranges::count(text, ',') +
                                  256 * std::ranges::count(text, '{')));
    const auto parsed =
        google::protobuf::util::JsonStringToMessage({text.data(), text.size()}, &message_);
    if (!parsed.ok()) return InOneLine(std::string(parsed.message()));
    const auto resolve = [&](const std::string& raw) -> absl::StatusOr<InlineData> {
      TM_ASSIGN_OR_RETURN(Block block, CopyToBlock(raw, pool));
      return std::make_shared<const Block>(std::move(block));
    };
    catalogue = service.catalogue();
    TM_ASSIGN_OR_RETURN(Request decoded,
                        service::DecodeRequest(*catalogue, pool, message_, resolve, op));
    timeout_seconds = message_.timeout_seconds();
    // Text is made of the elements themselves.
    values_by_default_ = std::exchange(decoded.replies_with_values, false);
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
    (message_.plan_only() ? service::DescribeNetworks : service::DescribeRun)(result, rest);
    std::string json = "]";
    AppendMembers(rest, kNativeStyle, json);
    reply_->AppendText(json + "}\n");
    return {};
  }

 private:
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

std::unique_ptr<service::Codec> DecodeRunJson(service::Service& service, std::string_view body,
                                              std::shared_ptr<ReplyBody> reply) {
  auto codec = std::make_unique<RunJsonCodec>(std::move(reply));
  codec->request = codec->Decode(service, body);
  return codec;
}

}  // namespace tensormill::http
