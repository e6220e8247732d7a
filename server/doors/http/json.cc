#include "server/doors/http/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/descriptor.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"
#include "server/doors/http/exchange.h"

namespace tensormill::http {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Passes the parser's events on to a document, within bounds, but for those of a tensor's data.
class Skeleton : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Skeleton> {
 public:
  Skeleton(rapidjson::Document& document, const rapidjson::MemoryStream& stream)
      : document_(document), stream_(stream) {}

  bool Null() { return in_data_ && depth_ > kDataDepth ? true : EndData() && document_.Null(); }
  bool Bool(bool value) { return in_data_ ? Skip() : Count() && document_.Bool(value); }
  bool String(const char* text, unsigned bytes, bool /*copy*/) {
    return in_data_ ? Skip() : Count(bytes) && document_.String(text, bytes, true);
  }
  bool RawNumber(const char* text, unsigned bytes, bool /*copy*/) {
    if (in_data_) return Skip();
    const auto reads = [&](auto& number) {
      const auto [end, error] = std::from_chars(text, text + bytes, number);
      return error == std::errc() && end == text + bytes;
    };
    if (int64_t number = 0; reads(number)) return Count() && document_.Int64(number);
    if (uint64_t number = 0; reads(number)) return Count() && document_.Uint64(number);
    if (double number = 0; reads(number)) return Count() && document_.Double(number);
    return Stop("a number is out of range");
  }
  bool Key(const char* text, unsigned bytes, bool /*copy*/) {
    if (in_data_) return true;
    const std::string_view key(text, bytes);
    if (depth_ == 1) in_inputs_ = key == "inputs";
    in_data_ = in_inputs_ && depth_ == kDataDepth && key == "data";
    data_offset_ = stream_.Tell();
    return Count(bytes) && document_.Key(text, bytes, true);
  }
  bool StartObject() { return Deeper() && (in_data_ || (Count() && document_.StartObject())); }
  bool StartArray() { return Deeper() && (in_data_ || (Count() && document_.StartArray())); }
  bool EndObject(unsigned count) {
    return --depth_, in_data_ ? Skip() : document_.EndObject(count);
  }
  bool EndArray(unsigned count) { return --depth_, in_data_ ? Skip() : document_.EndArray(count); }

  const char* cause() const { return cause_; }

 private:
  static constexpr int kDataDepth = 3;
  static constexpr int kMaxDepth = 32;
  static constexpr int64_t kMaxBytes = 1 << 20;

  bool Stop(const char* cause) { return cause_ = cause, false; }
  bool Deeper() { return ++depth_ <= kMaxDepth || Stop("it is nested over 32 deep"); }
  bool Count(unsigned text_bytes = 0) {
    bytes_ += int64_t{sizeof(JsonValue)} + text_bytes;
    return bytes_ <= kMaxBytes || Stop("beside tensors' data it has over 1 MiB, the limit");
  }
  bool EndData() { return in_data_ = false, Count(); }
  // After each value within the data, and after the data itself.
  bool Skip() { return depth_ > kDataDepth || (EndData() && document_.Uint64(data_offset_)); }

  rapidjson::Document& document_;
  const rapidjson::MemoryStream& stream_;
  int depth_ = 0;
  bool in_inputs_ = false;
  bool in_data_ = false;
  size_t data_offset_ = 0;
  int64_t bytes_ = 0;
  const char* cause_ = nullptr;
};

void AppendReal(double number, std::string& json) {
  char digits[32];
  if (std::isfinite(number))
    json.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
  if (std::isnan(number)) json += R"("NaN")";
  if (std::isinf(number)) json += number > 0 ? R"("Infinity")" : R"("-Infinity")";
}

void AppendField(const Message& message, const FieldDescriptor& field, JsonStyle style,
                 std::string& json);

// `index` is -1 for a field that is not repeated.
void AppendValue(const Message& message, const FieldDescriptor& field, int index, JsonStyle style,
                 std::string& json) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define TM_GET(Type)                                 \
  (index < 0 ? reflection.Get##Type(message, &field) \
             : reflection.GetRepeated##Type(message, &field, index))
  const char* quote = style.quotes_int64 ? "\"" : "";
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrAppend(&json, TM_GET(Int32));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrAppend(&json, TM_GET(UInt32));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrAppend(&json, quote, TM_GET(Int64), quote);
    case FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrAppend(&json, quote, TM_GET(UInt64), quote);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return AppendReal(TM_GET(Float), json);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return AppendReal(TM_GET(Double), json);
    case FieldDescriptor::CPPTYPE_BOOL:
      return absl::StrAppend(&json, TM_GET(Bool) ? "true" : "false");
    case FieldDescriptor::CPPTYPE_ENUM:
      return absl::StrAppend(&json, JsonString(TM_GET(Enum)->name()));
    case FieldDescriptor::CPPTYPE_STRING:
      return absl::StrAppend(&json, JsonString(TM_GET(String)));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  const Message& inner = TM_GET(Message);
#undef TM_GET
  const google::protobuf::Descriptor& type = *inner.GetDescriptor();
  if (field.is_map()) {
    AppendField(inner, *type.map_key(), style, json);
    json += ':';
    AppendField(inner, *type.map_value(), style, json);
  } else if (type.name() == "InferParameter") {  // which KServe's JSON has as a plain value
    const auto* chosen = inner.GetReflection()->GetOneofFieldDescriptor(inner, type.oneof_decl(0));
    chosen != nullptr ? AppendField(inner, *chosen, style, json) : absl::StrAppend(&json, "null");
  } else {
    json += '{';
    AppendMembers(inner, style, json);
    json += '}';
  }
}

void AppendField(const Message& message, const FieldDescriptor& field, JsonStyle style,
                 std::string& json) {
  if (!field.is_repeated()) return AppendValue(message, field, -1, style, json);
  json += field.is_map() ? '{' : '[';
  for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
    if (i > 0) json += ',';
    AppendValue(message, field, i, style, json);
  }
  json += field.is_map() ? '}' : ']';
}

}  // namespace

absl::StatusOr<std::string_view> JsonText(std::string_view body) {
  if (body.starts_with("\xEF\xBB\xBF")) body.remove_prefix(3);
  const char* kind = nullptr;
  if (body.starts_with("\xFF\xFE") || body.starts_with("\xFE\xFF") ||
      body.substr(0, 2).find('\0') != std::string_view::npos) {
    kind = "is UTF-16 or binary, expected JSON saved as UTF-8";
  }
  if (body.starts_with("--")) kind = "is a form, expected what curl's --data-binary sends";
  if (body.starts_with('\'')) kind = "begins with a quote that the shell has left, expected JSON";
  if (kind != nullptr) return Invalid("the body ", kind);
  return body;
}

absl::Status ParseJson(std::string_view text, rapidjson::Document& document) {
  if (text.empty()) return document.SetObject(), absl::OkStatus();
  rapidjson::MemoryStream stream(text.data(), text.size());
  Skeleton skeleton(document, stream);
  rapidjson::ParseResult parsed;
  auto generate = [&](rapidjson::Document& /*document*/) {
    parsed = rapidjson::Reader().Parse<kJsonFlags>(stream, skeleton);
    return !parsed.IsError();
  };
  document.Populate(generate);
  // The parser takes a zero byte for the end.
  if (!parsed.IsError() && stream.Tell() < text.size())
    parsed.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  if (!parsed.IsError()) return absl::OkStatus();
  const size_t offset = std::min(parsed.Offset(), text.size());
  return Invalid("the body is not JSON that can be read, at line ",
                 1 + std::ranges::count(text.substr(0, offset), '\n'), " before ",
                 Quoted(text.substr(offset, 20)), ": ",
                 skeleton.cause() != nullptr ? skeleton.cause() : GetParseError_En(parsed.Code()));
}

std::string ToJson(const JsonValue& value) {
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>,
                    rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag>
      writer(text);
  value.Accept(writer);
  return {text.GetString(), text.GetSize()};
}

absl::StatusOr<JsonObject> JsonObject::Of(const JsonValue& value,
                                          std::initializer_list<const char*> names) {
  if (!value.IsObject()) return Invalid("is ", Quoted(ToJson(value)), ", expected an object");
  uint32_t seen = 0;
  for (const auto& member : value.GetObject()) {
    const std::string name = StringOf(member.name);
    const auto* found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) {
      return Invalid("the field ", Quoted(name), " is unknown, expected one of ",
                     absl::StrJoin(names, ", "));
    }
    const uint32_t bit = 1U << (found - names.begin());
    if ((seen & bit) != 0) return Invalid("the field ", name, " is given twice, expected once");
    seen |= bit;
  }
  return JsonObject(value);
}

absl::StatusOr<const JsonValue*> JsonObject::Find(const char* name,
                                                  bool (JsonValue::*is_type)() const,
                                                  const char* expected) const {
  const auto found = value_->FindMember(name);
  if (found == value_->MemberEnd() || found->value.IsNull()) return nullptr;
  if ((found->value.*is_type)()) return &found->value;
  return Invalid(name, " is ", Quoted(ToJson(found->value)), ", expected ", expected);
}

absl::StatusOr<std::string> JsonObject::Text(const char* name) const {
  TM_ASSIGN_OR_RETURN(const JsonValue* text, Find(name, &JsonValue::IsString, "a string"));
  return text != nullptr ? StringOf(*text) : "";
}

void AppendMembers(const Message& message, JsonStyle style, std::string& json) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor& field = *message.GetDescriptor()->field(i);
    const bool is_set = field.is_repeated() ? reflection.FieldSize(message, &field) > 0
                                            : reflection.HasField(message, &field);
    // A scalar's empty shape says something.
    if (!is_set && field.name() != "shape" && (style.omits_defaults || field.has_presence()))
      continue;
    absl::StrAppend(&json, json.ends_with('{') ? "\"" : ",\"", field.name(), "\":");
    AppendField(message, field, style, json);
  }
}

std::string ToJson(const Message& message, JsonStyle style) {
  std::string json = "{";
  AppendMembers(message, style, json);
  return json += "}\n";
}

}  // namespace tensormill::http
