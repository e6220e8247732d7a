#include "client/cpp/cli/parse.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <limits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/cli/formats.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

absl::Status Unexpected(const std::string& text, absl::string_view expected) {
  return Invalid("got ", Quoted(text), ", expected ", expected);
}

std::string Spelling(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

template <typename Number>
absl::StatusOr<Number> ParseNumber(const std::string& text) {
  Number number = 0;
  if constexpr (std::is_floating_point_v<Number>) {
    if (!absl::SimpleAtod(text, &number)) return Unexpected(text, "a number");
  } else if (!absl::SimpleAtoi(text, &number)) {
    using Limits = std::numeric_limits<Number>;
    return Unexpected(text, absl::StrCat("a whole number that fits ", Limits::is_signed ? "" : "u",
                                         "int", 8 * sizeof(Number)));
  }
  return number;
}

// Whole numbers stay exact past 2^53.
absl::StatusOr<Scalar> ParseScalar(const std::string& text) {
  if (text == "true" || text == "false") return int64_t{text == "true" ? 1 : 0};
  if (text == "-0") return -0.0;
  if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) return whole;
  if (uint64_t natural = 0; absl::SimpleAtoi(text, &natural)) return natural;
  TM_ASSIGN_OR_RETURN(const double real, ParseNumber<double>(text));
  return real;
}

// "1,2", also as Python prints a list or a tuple. Only brackets can make it empty.
std::vector<std::string> SplitList(const std::string& text) {
  absl::string_view inside = absl::StripAsciiWhitespace(text);
  if ((absl::StartsWith(inside, "[") && absl::EndsWith(inside, "]")) ||
      (absl::StartsWith(inside, "(") && absl::EndsWith(inside, ")"))) {
    inside = absl::StripAsciiWhitespace(inside.substr(1, inside.size() - 2));
    if (inside.empty()) return {};
  }
  return absl::StrSplit(absl::StripSuffix(inside, ","), ',');
}

// The items of a list in brackets, which may be lists themselves.
std::vector<std::string> SplitOuterList(absl::string_view inside) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char letter : inside) {
    depth += int{letter == '['} - int{letter == ']'};
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else {
      items.back() += letter;
    }
  }
  if (absl::StripAsciiWhitespace(items.back()).empty()) items.pop_back();
  return items;
}

// Adds the elements to `values`, and gives their shape.
absl::StatusOr<Dims> ParseNested(absl::string_view text, int depth, std::vector<Scalar>& values) {
  text = absl::StripAsciiWhitespace(text);
  if (!absl::StartsWith(text, "[") || !absl::EndsWith(text, "]")) {
    TM_ASSIGN_OR_RETURN(values.emplace_back(), ParseScalar(std::string(text)));
    return Dims();
  }
  if (depth == kMaxRank) return Invalid("has more than ", kMaxRank, " axes");
  const std::vector<std::string> items = SplitOuterList(text.substr(1, text.size() - 2));
  Dims shape;
  for (size_t i = 0; i < items.size(); ++i) {
    TM_ASSIGN_OR_RETURN(Dims inner, ParseNested(items[i], depth + 1, values));
    if (i > 0 && inner != shape) return Unexpected(std::string(text), "items of one shape");
    shape = std::move(inner);
  }
  shape.insert(shape.begin(), std::ssize(items));
  return shape;
}

template <typename Number>
using Setter = void (Reflection::*)(Message*, const FieldDescriptor*, Number) const;

template <typename Number>
absl::Status SetNumbers(Message& message, const FieldDescriptor& field, const std::string& text,
                        Setter<Number> set, Setter<Number> add) {
  for (const std::string& item : field.is_repeated() ? SplitList(text) : std::vector{text}) {
    TM_ASSIGN_OR_RETURN(const Number number, ParseNumber<Number>(item));
    (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, number);
  }
  return absl::OkStatus();
}

absl::Status SetEnum(Message& message, const FieldDescriptor& field, const std::string& text) {
  const google::protobuf::EnumDescriptor& type = *field.enum_type();
  for (int i = 0; i < type.value_count(); ++i) {
    const std::string& name = type.value(i)->name();
    if (name != "UNSPECIFIED" && Spelling(name) == Spelling(text)) {
      message.GetReflection()->SetEnum(&message, &field, type.value(i));
      return absl::OkStatus();
    }
  }
  return Unexpected(text, "one of " + EnumChoices(type));
}

absl::Status SetScalar(Message& scalar, const std::string& text) {
  TM_ASSIGN_OR_RETURN(const Scalar value, ParseScalar(text));
  constexpr const char* kFields[] = {"double_value", "int_value", "uint_value"};
  return SetField(scalar, kFields[value.index()], text);
}

// A syntax error is a cause, an excerpt and a caret, which the excerpt's line breaks would
// displace.
std::string AlignExcerpt(std::string message) {
  for (size_t i = message.find('\n') + 1; i > 0 && i < message.rfind('\n'); ++i) {
    if (absl::ascii_iscntrl(message[i])) message[i] = ' ';
  }
  return message;
}

absl::Status RefuseNullInLists(const google::protobuf::Value& value, const std::string& key) {
  for (const auto& [name, member] : value.struct_value().fields()) {
    TM_RETURN_IF_ERROR(RefuseNullInLists(member, name));
  }
  for (const google::protobuf::Value& item : value.list_value().values()) {
    if (item.has_null_value()) return Invalid("has null in the list ", Quoted(key));
    TM_RETURN_IF_ERROR(RefuseNullInLists(item, key));
  }
  return absl::OkStatus();
}

}  // namespace

const FieldDescriptor& FindField(const google::protobuf::Descriptor& type,
                                 const std::string& path) {
  const size_t dot = path.find('.');
  const FieldDescriptor& first = *type.FindFieldByName(path.substr(0, dot));
  return dot == std::string::npos ? first : FindField(*first.message_type(), path.substr(dot + 1));
}

std::string EnumChoices(const google::protobuf::EnumDescriptor& type) {
  std::vector<std::string> choices;
  for (int i = 0; i < type.value_count(); ++i) {
    if (type.value(i)->name() != "UNSPECIFIED") choices.push_back(Spelling(type.value(i)->name()));
  }
  return absl::StrJoin(choices, ", ");
}

absl::Status SetField(Message& message, const std::string& path, const std::string& text) {
  using R = Reflection;
  const Reflection& reflection = *message.GetReflection();
  const size_t dot = path.find('.');
  const FieldDescriptor& field = *message.GetDescriptor()->FindFieldByName(path.substr(0, dot));
  if (const auto* oneof = field.containing_oneof()) {
    const FieldDescriptor* set = reflection.GetOneofFieldDescriptor(message, oneof);
    if (set != nullptr && set != &field) {
      return Invalid("one step cannot do both ", Spelling(set->name()), " and ",
                     Spelling(field.name()));
    }
  }
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE: {
      Message& inner = *reflection.MutableMessage(&message, &field);
      if (dot != std::string::npos) return SetField(inner, path.substr(dot + 1), text);
      const bool is_scalar = field.message_type() == v1::Scalar::descriptor();
      return is_scalar ? SetScalar(inner, text) : absl::OkStatus();
    }
    case FieldDescriptor::CPPTYPE_BOOL:
      reflection.SetBool(&message, &field, true);
      return absl::OkStatus();
    case FieldDescriptor::CPPTYPE_STRING:
      reflection.SetString(&message, &field, text);
      return absl::OkStatus();
    case FieldDescriptor::CPPTYPE_ENUM:
      return SetEnum(message, field, text);
    case FieldDescriptor::CPPTYPE_INT32:
      return SetNumbers<int32_t>(message, field, text, &R::SetInt32, &R::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return SetNumbers<int64_t>(message, field, text, &R::SetInt64, &R::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return SetNumbers<uint64_t>(message, field, text, &R::SetUInt64, &R::AddUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return SetNumbers<double>(message, field, text, &R::SetDouble, &R::AddDouble);
    default:
      return absl::UnimplementedError(absl::StrCat("no option can set a ", field.type_name()));
  }
}

absl::Status SetSlices(v1::Reorder& reorder, const std::string& text) {
  for (const std::string& item : SplitList(text)) {
    const std::vector<std::string> parts = absl::StrSplit(item, ':');
    if (parts.size() < 2 || parts.size() > 3) {
      return Unexpected(item, "START:STOP or START:STOP:STEP, of which each may be left out");
    }
    v1::Reorder::Slice& slice = *reorder.add_slices();
    slice.set_axis(reorder.slices_size() - 1);
    slice.set_step(1);
    constexpr const char* kFields[] = {"start", "stop", "step"};
    for (size_t i = 0; i < parts.size(); ++i) {
      if (absl::StripAsciiWhitespace(parts[i]).empty()) continue;
      TM_RETURN_IF_ERROR(SetField(slice, kFields[i], parts[i]));
    }
    if (slice.step() == 0) return Unexpected(item, "a step other than 0");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<client::Fill>> ParseFill(const std::string& text) {
  const size_t colon = text.find(':');
  const size_t name_end = text.find_first_of("[:");
  for (int i = 0; i < kDTypeCount && colon != std::string::npos; ++i) {
    client::Fill fill{.dtype = static_cast<DType>(i)};
    if (text.substr(0, name_end) != DTypeName(fill.dtype)) continue;
    if (name_end != colon) {
      for (const std::string& size : SplitList(text.substr(name_end, colon - name_end))) {
        TM_ASSIGN_OR_RETURN(fill.shape.emplace_back(), ParseNumber<int64_t>(size));
      }
    }
    TM_ASSIGN_OR_RETURN(fill.value, ParseScalar(text.substr(colon + 1)));
    return fill;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<client::Numbers>> ParseNumbers(const std::string& text) {
  const size_t comma = text.find(',');
  const bool has_brackets = text.starts_with('[') && text.ends_with(']');
  if (!has_brackets && !ParseScalar(text.substr(0, comma)).ok()) return std::nullopt;
  const bool is_bare_list = !has_brackets && comma != std::string::npos;
  std::vector<Scalar> values;
  TM_ASSIGN_OR_RETURN(Dims shape, ParseNested(is_bare_list ? "[" + text + "]" : text, 0, values));
  return client::Numbers(std::move(shape), std::move(values));
}

absl::StatusOr<v1::RunRequest> ReadRequest(const std::string& path) {
  namespace json = google::protobuf::util;
  TM_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  TM_ASSIGN_OR_RETURN(const Content content, Identify(file));
  if (content != Content::kUnknown) {
    return Invalid("is a ", content == Content::kPicture ? "picture" : "tensor file",
                   ", expected a request in JSON: give tensors with --input");
  }
  TM_ASSIGN_OR_RETURN(std::string text, file.ReadString(std::numeric_limits<int32_t>::max()));
  if (text.find('\0') != std::string::npos) {
    return Invalid("has zero bytes in it, as UTF-16 does, expected JSON saved as UTF-8");
  }
  text = std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (absl::StripAsciiWhitespace(text).empty()) return Invalid("is empty, expected a request");

  v1::RunRequest request;
  json::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  if (const auto parsed = json::JsonStringToMessage(text, &request, options); !parsed.ok()) {
    const std::string message = AlignExcerpt(std::string{parsed.message()});
    // Python's json module writes these without quotes.
    const bool bare = absl::StrContains(message, "NaN") || absl::StrContains(message, "Infinity");
    return Invalid("is not a valid request: ", message,
                   bare ? "\nIn JSON, \"NaN\", \"Infinity\" and \"-Infinity\" need quotes." : "");
  }
  // That parser lets a repeated key add to the first or replace it, and drops null from a list.
  google::protobuf::Value plain;
  if (const auto parsed = json::JsonStringToMessage(text, &plain); !parsed.ok()) {
    const std::string message(parsed.message());
    return Invalid("is ambiguous: ", message.substr(message.find(' ') + 1));  // less a long path
  }
  TM_RETURN_IF_ERROR(RefuseNullInLists(plain, ""));
  return request;
}

}  // namespace tensormill::cli
