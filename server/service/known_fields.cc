#include "server/service/known_fields.h"

#include <cstdlib>
#include <string>

#include "absl/strings/str_format.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/unknown_field_set.h"
#include "kernels/core/status_macros.h"

namespace tensormill::service {
namespace {

using google::protobuf::FieldDescriptor;

std::string ValueNames(const google::protobuf::EnumDescriptor& type) {
  std::string names;
  for (int i = 0; i < type.value_count(); ++i) {
    if (IsUnspecified(*type.value(i))) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", type.value(i)->name());
  }
  return names;
}

absl::Status CheckEnum(const FieldDescriptor& field, int value) {
  if (field.enum_type()->FindValueByNumber(value) != nullptr) return absl::OkStatus();
  return Invalid(field.name(), " is ", value, ", expected one of ", ValueNames(*field.enum_type()));
}

}  // namespace

// To reflection, a map is a repeated message of a key and a value.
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
    const bool is_enum = kind == FieldDescriptor::CPPTYPE_ENUM;
    if (!is_enum && (kind != FieldDescriptor::CPPTYPE_MESSAGE || depth == Depth::kShallow))
      continue;
    const bool repeated = field->is_repeated();
    const int count = repeated ? reflection.FieldSize(message, field)
                               : static_cast<int>(reflection.HasField(message, field));
    for (int n = 0; n < count; ++n) {
      if (is_enum) {
        TM_RETURN_IF_ERROR(
            CheckEnum(*field, repeated ? reflection.GetRepeatedEnumValue(message, field, n)
                                       : reflection.GetEnumValue(message, field)));
        continue;
      }
      const absl::Status status =
          CheckKnown(repeated ? reflection.GetRepeatedMessage(message, field, n)
                              : reflection.GetMessage(message, field),
                     depth);
      if (!status.ok()) return At(status, field->name());
    }
  }
  return absl::OkStatus();
}

bool IsUnspecified(const google::protobuf::EnumValueDescriptor& value) {
  return value.name() == "UNSPECIFIED" || value.name().ends_with("_UNSPECIFIED");
}

absl::Status MissingEnum(const char* field, const google::protobuf::EnumDescriptor& type) {
  return Invalid(field, " is missing, expected one of ", ValueNames(type));
}

void AbortForUnpaired(const google::protobuf::EnumDescriptor& type, std::string_view name) {
  absl::FPrintF(stderr, "%s is in only one of %s and the server's enum for it\n", name,
                type.full_name());
  std::abort();
}

}  // namespace tensormill::service
