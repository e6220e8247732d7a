// Text from files and from HTTP, for messages, whose strings must be UTF-8.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "google/protobuf/stubs/common.h"

namespace tensormill::service {

inline bool IsUtf8(std::string_view text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                             static_cast<int>(text.size()));
}

inline std::string AsUtf8(const std::string& text) {
  return IsUtf8(text) ? text : absl::CHexEscape(text);
}

}  // namespace tensormill::service
