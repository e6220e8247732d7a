#include "server/doors/http/json_span.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "server/doors/http/json.h"

namespace tensormill::http {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

void SkipAny(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

}  // namespace

class JsonSpan::Measure : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Measure> {
 public:
  static constexpr int kMaxDepth = 32;

  explicit Measure(JsonSpan& span) : span_(span) {}

  bool Default() { return opening_ = false, true; }
  bool StartObject() {
    span_.has_objects_ = true;
    opening_ = false;
    return ++depth_ <= kMaxDepth;
  }
  bool EndObject(unsigned /*count*/) { return --depth_, true; }
  bool StartArray() {
    if (opening_) span_.shape_.push_back(-1);
    return ++depth_ <= kMaxDepth;
  }
  bool EndArray(unsigned count) {
    --depth_;
    if (depth_ < std::ssize(span_.shape_) && span_.shape_[depth_] < 0) span_.shape_[depth_] = count;
    return Default();
  }

 private:
  JsonSpan& span_;
  bool opening_ = true;  // whether nothing but opening brackets has come
  int depth_ = 0;
};

absl::StatusOr<JsonSpan> JsonSpan::Take(std::string_view& text) {
  JsonSpan span;
  Measure measure(span);
  rapidjson::MemoryStream stream(text.data(), text.size());
  const rapidjson::ParseResult parsed =
      rapidjson::Reader().Parse<kJsonFlags | rapidjson::kParseStopWhenDoneFlag>(stream, measure);
  if (parsed.IsError()) {
    const size_t offset = std::min(parsed.Offset(), text.size());
    return Invalid("the body is not JSON that can be read, at line ",
                   1 + std::ranges::count(text.substr(0, offset), '\n'), " before ",
                   Quoted(text.substr(offset, 20)), ": ",
                   parsed.Code() == rapidjson::kParseErrorTermination
                       ? absl::StrCat("it is nested over ", Measure::kMaxDepth, " deep")
                       : GetParseError_En(parsed.Code()));
  }
  span.text_ = text.substr(0, stream.Tell());
  SkipAny(span.text_, kJsonSpace);
  text.remove_prefix(stream.Tell());
  return span;
}

absl::StatusOr<JsonSpan> JsonSpan::Of(std::string_view text) {
  TM_ASSIGN_OR_RETURN(JsonSpan span, Take(text));
  SkipAny(text, kJsonSpace);
  if (text.empty()) return span;
  return Invalid("the body has ", Quoted(text), " after its JSON, expected nothing");
}

absl::StatusOr<std::string> JsonSpan::String(const char* name) const {
  if (!text_.starts_with('"')) return Invalid(name, " is ", Quoted(text_), ", expected a string");
  rapidjson::Document document;
  document.Parse(text_.data(), text_.size());
  return StringOf(document);
}

absl::Status JsonSpan::ForEach(Visit visit) const {
  constexpr std::string_view kBetweenValues = " \t\r\n,:";
  std::string_view rest = text_.substr(1, text_.size() - 2);
  const auto next = [&] {
    absl::StatusOr<JsonSpan> value = Take(rest);
    SkipAny(rest, kBetweenValues);
    return value;
  };
  for (SkipAny(rest, kJsonSpace); !rest.empty();) {
    std::string name;
    if (is_object()) {
      TM_ASSIGN_OR_RETURN(const JsonSpan key, next());
      TM_ASSIGN_OR_RETURN(name, key.String("a name"));
    }
    TM_ASSIGN_OR_RETURN(const JsonSpan value, next());
    TM_RETURN_IF_ERROR(visit(name, value));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::http
