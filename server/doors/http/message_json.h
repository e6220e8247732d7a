// Messages in protobuf's JSON. Its own parser takes much that is wrong in silence, such as a field
// that is given twice or a null in a list, and has no bound on its time or memory.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "server/doors/http/json_tree.h"

namespace tensormill::http {

// A tensor's `raw` or `values` is set, and left empty.
absl::Status FromJson(const JsonValue& json, google::protobuf::Message& message);

struct JsonStyle {
  bool quotes_int64 = false;  // as protobuf's JSON does, and KServe's does not
  bool omits_defaults = false;
};

// Appends the members, under the names that the .proto file has, with no braces around them.
void AppendMembers(const google::protobuf::Message& message, JsonStyle style, std::string& json);
std::string ToJson(const google::protobuf::Message& message, JsonStyle style);

}  // namespace tensormill::http
