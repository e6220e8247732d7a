// Reads and writes JSON, but for tensors' elements.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "rapidjson/document.h"

namespace tensormill::http {

using JsonValue = rapidjson::Value;

// As Python writes them, NaN and Infinity are numbers. A number's text is kept for exactness.
inline constexpr unsigned kJsonFlags = rapidjson::kParseNanAndInfFlag |
                                       rapidjson::kParseNumbersAsStringsFlag |
                                       rapidjson::kParseValidateEncodingFlag;

// Less a byte-order mark. Names what the body is instead, if that is plain to see.
absl::StatusOr<std::string_view> JsonText(std::string_view body);

// `text` is an object; none counts as an empty one. What each of its `inputs` has as `data` is
// passed over, and stands in the document as its offset in the text.
absl::Status ParseJson(std::string_view text, rapidjson::Document& document);

inline std::string StringOf(const JsonValue& value) {
  return {value.GetString(), value.GetStringLength()};
}
std::string ToJson(const JsonValue& value);

// Takes an object's members by name. A null counts as missing.
class JsonObject {
 public:
  // Refuses what is no object, a name that is not among `names`, and one that is given twice.
  static absl::StatusOr<JsonObject> Of(const JsonValue& value,
                                       std::initializer_list<const char*> names);

  // Null if it is missing. `expected` describes `type`.
  absl::StatusOr<const JsonValue*> Find(const char* name, bool (JsonValue::*is_type)() const,
                                        const char* expected) const;
  absl::StatusOr<std::string> Text(const char* name) const;

 private:
  explicit JsonObject(const JsonValue& value) : value_(&value) {}

  const JsonValue* value_;
};

struct JsonStyle {
  bool quotes_int64 = false;  // as protobuf's JSON does, and KServe's does not
  bool omits_defaults = false;
};

// Appends the members, under the names that the .proto file has, with no braces around them.
void AppendMembers(const google::protobuf::Message& message, JsonStyle style, std::string& json);
std::string ToJson(const google::protobuf::Message& message, JsonStyle style);

}  // namespace tensormill::http
