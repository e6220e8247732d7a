// A newer client's option must never be passed over in silence.
#pragma once

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace tensormill::service {

enum class Depth : bool { kShallow, kDeep };

// Refuses a field or an enum value that this server's .proto files lack.
absl::Status CheckKnown(const google::protobuf::Message& message, Depth depth);

// For a required enum field, called `field`, that is zero.
absl::Status MissingEnum(const char* field, const google::protobuf::EnumDescriptor& type);

}  // namespace tensormill::service
