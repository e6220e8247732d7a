#include "server/doors/http/message_json.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/descriptor.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/exchange.h"

namespace tensormill::http {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Of a message's fields or an enum's values.
std::string ListNames(int count, const auto& nth) {
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i] = nth(i)->name();
  return absl::StrJoin(names, ", ");
}

template <typename Number>
absl::StatusOr<Number> NumberOf(const JsonValue& json) {
  using Limits = std::numeric_limits<Number>;
  if constexpr (std::is_integral_v<Number>) {
    if (const std::optional<Number> number = json.AsInteger<Number>()) return *number;
    return json.Refuse(
        absl::StrCat("a whole number in [", Limits::min(), ", ", Limits::max(), "]"));
  } else {
    if (Number number = 0; ReadsWhole(json.text, number)) return number;
    if (double tiny = 0; ReadsWhole(json.text, tiny) && std::abs(tiny) < 1)
      return static_cast<Number>(tiny);
    return json.Refuse("a number in range");
  }
}

// Sets the field, or adds to it.
absl::Status ReadValue(const JsonValue& json, const FieldDescriptor& field, Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define TM_PUT(Type, value)                                              \
  {                                                                      \
    const auto read = (value);                                           \
    if (!read.ok()) return read.status();                                \
    field.is_repeated() ? reflection.Add##Type(&message, &field, *read)  \
                        : reflection.Set##Type(&message, &field, *read); \
    return absl::OkStatus();                                             \
  }
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      TM_PUT(Int32, NumberOf<int32_t>(json));
    case FieldDescriptor::CPPTYPE_UINT32:
      TM_PUT(UInt32, NumberOf<uint32_t>(json));
    case FieldDescriptor::CPPTYPE_INT64:
      TM_PUT(Int64, NumberOf<int64_t>(json));
    case FieldDescriptor::CPPTYPE_UINT64:
      TM_PUT(UInt64, NumberOf<uint64_t>(json));
    case FieldDescriptor::CPPTYPE_FLOAT:
      TM_PUT(Float, NumberOf<float>(json));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      TM_PUT(Double, NumberOf<double>(json));
    case FieldDescriptor::CPPTYPE_BOOL:
      if (json.kind != JsonKind::kBool) return json.Refuse("true or false");
      TM_PUT(Bool, absl::StatusOr<bool>(json.text == "true"));
    case FieldDescriptor::CPPTYPE_STRING:
      if (json.kind != JsonKind::kString) return json.Refuse("a string");
      TM_PUT(String, absl::StatusOr<std::string>(json.text));
    case FieldDescriptor::CPPTYPE_ENUM: {
      const google::protobuf::EnumDescriptor& type = *field.enum_type();
      const std::optional<int> number = json.AsInteger<int>();
      const auto* value =
          number ? type.FindValueByNumber(*number) : type.FindValueByName(json.text);
      if (value == nullptr)
        return json.Refuse("one of " +
                           ListNames(type.value_count(), [&](int i) { return type.value(i); }));
      TM_PUT(EnumValue, absl::StatusOr<int>(value->number()));
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
#undef TM_PUT
  if (json.kind != JsonKind::kObject) return json.Refuse("an object");
  Message& inner = *(field.is_repeated() ? reflection.AddMessage(&message, &field)
                                         : reflection.MutableMessage(&message, &field));
  if (inner.GetDescriptor()->name() == "Values") return absl::OkStatus();
  const absl::Status status = FromJson(json, inner);
  return status.ok() || field.is_repeated() ? status : At(status, field.name());
}

// As in protobuf's text format, one value stands for a list of it.
absl::Status ReadField(const JsonValue& json, const FieldDescriptor& field, Message& message) {
  if (!field.is_repeated() || json.kind != JsonKind::kList) return ReadValue(json, field, message);
  for (size_t i = 0; i < json.items.size(); ++i) {
    const absl::Status status = ReadValue(json.items[i], field, message);
    if (!status.ok()) return At(status, field.name(), "[", i, "]");
  }
  return absl::OkStatus();
}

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

absl::Status FromJson(const JsonValue& json, Message& message) {
  if (json.kind != JsonKind::kObject) return json.Refuse("an object");
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  std::set<const FieldDescriptor*> given;
  for (const JsonValue& member : json.items) {
    const FieldDescriptor* field = type.FindFieldByName(member.name);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(member.name);
    if (field == nullptr) {
      return Invalid("the field ", Quoted(member.name), " is unknown, expected one of ",
                     ListNames(type.field_count(), [&](int i) { return type.field(i); }));
    }
    if (!given.insert(field).second)
      return Invalid("the field ", Quoted(field->name()), " is given twice, expected once");
    if (member.kind == JsonKind::kNull) continue;
    const auto* choice = field->real_containing_oneof();
    if (const auto* other =
            choice ? message.GetReflection()->GetOneofFieldDescriptor(message, choice) : nullptr)
      return Invalid("has both ", other->name(), " and ", field->name(), ", expected one");
    TM_RETURN_IF_ERROR(ReadField(member, *field, message));
  }
  return absl::OkStatus();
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
