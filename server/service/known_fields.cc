#include "server/service/known_fields.h"

#include <string>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/unknown_field_set.h"
#include "kernels/core/status_macros.h"

namespace tensormill::service {
namespace {

using google::protobuf::FieldDescriptor;

std::string ValueNames(const google::protobuf::EnumDescriptor& type) {
  std::string names;
  for (int i = 0; i < type.value_count(); ++i) {
    if (type.value(i)->name() == "UNSPECIFIED") continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", type.value(i)->name());
  }
  return names;
}

}  // namespace

absl::Status CheckKnown(const google::protobuf::Message& message, Depth depth) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return Invalid("field number ", unknown.field(0).number(), " of ", type.name(),
                   " is unknown, expected only those of this server's version");
  }
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    const FieldDescriptor::CppType kind = field->cpp_type();
    if (kind == FieldDescriptor::CPPTYPE_ENUM) {
      const int value = reflection.GetEnumValue(message, field);
      if (field->enum_type()->FindValueByNumber(value) != nullptr) continue;
      return Invalid(field->name(), " is ", value, ", expected one of ",
                     ValueNames(*field->enum_type()));
    }
    if (kind != FieldDescriptor::CPPTYPE_MESSAGE || depth == Depth::kShallow) continue;
    const bool repeated = field->is_repeated();
    const int count = repeated ? reflection.FieldSize(message, field)
                               : static_cast<int>(reflection.HasField(message, field));
    for (int n = 0; n < count; ++n) {
      const absl::Status status =
          CheckKnown(repeated ? reflection.GetRepeatedMessage(message, field, n)
                              : reflection.GetMessage(message, field),
                     depth);
      if (!status.ok()) return At(status, field->name());
    }
  }
  return absl::OkStatus();
}

absl::Status MissingEnum(const char* field, const google::protobuf::EnumDescriptor& type) {
  return Invalid(field, " is missing, expected one of ", ValueNames(type));
}

}  // namespace tensormill::service
