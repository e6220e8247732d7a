// Text from files and from HTTP, for messages, whose strings must be UTF-8.
#pragma once

#include <string>

#include "absl/strings/escaping.h"
#include "google/protobuf/stubs/common.h"

namespace tensormill::service {

inline bool IsUtf8(const std::string& text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text);
}

inline std::string AsUtf8(const std::string& text) {
  return IsUtf8(text) ? text : absl::CHexEscape(text);
}

}  // namespace tensormill::service
