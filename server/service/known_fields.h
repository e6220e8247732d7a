// Fields and enum values are matched by name, and one without a match is never passed over in
// silence, such as a newer client's option.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/generated_enum_reflection.h"
#include "google/protobuf/message.h"
#include "kernels/core/enum_names.h"

namespace tensormill::service {

enum class Depth : bool { kShallow, kDeep };

// Refuses a field or an enum value that this server's .proto files lack.
absl::Status CheckKnown(const google::protobuf::Message& message, Depth depth);

// Whether the value stands for none. An enum need not have such a value, nor have it at zero.
bool IsUnspecified(const google::protobuf::EnumValueDescriptor& value);

// For a required enum field, called `field`, that is unspecified.
absl::Status MissingEnum(const char* field, const google::protobuf::EnumDescriptor& type);

// Ends the program: no request can cause this, only a build whose enums differ from its .proto's.
[[noreturn]] void AbortForUnpaired(const google::protobuf::EnumDescriptor& type,
                                   std::string_view name);

// Each value of a generated enum, bar UNSPECIFIED, with the engine's value of the same name.
template <typename Proto, typename Enum>
const std::vector<std::pair<Proto, Enum>>& EnumPairs() {
  static const auto& pairs = *[] {
    const google::protobuf::EnumDescriptor& type = *google::protobuf::GetEnumDescriptor<Proto>();
    auto* found = new std::vector<std::pair<Proto, Enum>>;  // outlives every thread
    for (int i = 0; i < type.value_count(); ++i) {
      if (IsUnspecified(*type.value(i))) continue;
      const std::optional<Enum> own = EnumNamed<Enum>(type.value(i)->name());
      if (!own) AbortForUnpaired(type, type.value(i)->name());
      found->emplace_back(static_cast<Proto>(type.value(i)->number()), *own);
    }
    return found;
  }();
  return pairs;
}

// Nothing for UNSPECIFIED, or for a value that CheckKnown refuses.
template <typename Enum, typename Proto>
std::optional<Enum> EnumFromProto(Proto value) {
  for (const auto& [proto, own] : EnumPairs<Proto, Enum>()) {
    if (proto == value) return own;
  }
  return std::nullopt;
}

template <typename Proto, typename Enum>
Proto EnumToProto(Enum value) {
  for (const auto& [proto, own] : EnumPairs<Proto, Enum>()) {
    if (own == value) return proto;
  }
  AbortForUnpaired(*google::protobuf::GetEnumDescriptor<Proto>(),
                   kEnumNames<Enum>.at(static_cast<size_t>(value)));
}

}  // namespace tensormill::service
