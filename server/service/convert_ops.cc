// Reads any op's message into its struct, by the names in the struct's ListFields.
#include <bit>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/core/enum_names.h"
#include "kernels/core/status_macros.h"
#include "server/service/convert.h"
#include "server/service/known_fields.h"
#include "server/service/pipeline.h"

namespace tensormill::service {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The `fields` that kernels/core/ops.h describes. A field, member or enum value that has no
// counterpart is a fault of the build, and is INTERNAL.
class FieldReader {
 public:
  // `message` must have passed CheckKnown.
  template <typename Struct>
  static absl::Status Read(const Message& message, Struct& into) {
    FieldReader reader(message);
    if constexpr (!std::is_empty_v<Struct>) into.ListFields(reader);
    if (const int index = std::countr_one(reader.listed_); index < reader.type_.field_count()) {
      reader.FailUnpaired(reader.type_.field(index)->name());
    }
    return std::move(reader.status_);
  }

  template <typename Member>
  void Field(const char* name, Member& member) {
    if (const FieldDescriptor* field = FindSet(name)) Get(*field, kSingular, member);
  }

  template <typename Enum>
  void Required(const char* name, Enum& member) {
    const FieldDescriptor* field = Find(name);
    if (field == nullptr) return;
    if (!IsSet(*field)) return status_.Update(MissingEnum(name, *field->enum_type()));
    Get(*field, kSingular, member);
  }

  void UnlessZero(const char* name, int64_t& member) {
    int64_t number = 0;
    Field(name, number);
    if (number != 0) member = number;
  }

  template <typename Variant, typename Choice>
  void OneOf(const char* name, Variant& member, Choice choice) {
    const FieldDescriptor* field = FindSet(name);
    if (field == nullptr) return;
    Get(*field, kSingular, choice);
    member = std::move(choice);
  }

  template <typename Value>
  void Wrapped(const char* name, const char* inner, std::optional<Value>& member, Value value) {
    const FieldDescriptor* field = FindSet(name);
    if (field == nullptr) return;
    Wrapper<Value> wrapper{inner, member.emplace(std::move(value))};
    Get(*field, kSingular, wrapper);
  }

 private:
  static constexpr int kSingular = -1;  // in place of an index into a repeated field

  template <typename Value>
  struct Wrapper {
    const char* name;
    Value& value;

    void ListFields(FieldReader& fields) { fields.Field(name, value); }
  };

  explicit FieldReader(const Message& message)
      : message_(message), type_(*message.GetDescriptor()), reflection_(*message.GetReflection()) {}

  // Structs mostly list their fields in the message's order, which saves a search.
  const FieldDescriptor* Find(const char* name) {
    const int next = std::countr_one(listed_);
    const bool in_order = next < type_.field_count() && type_.field(next)->name() == name;
    const FieldDescriptor* field = in_order ? type_.field(next) : type_.FindFieldByName(name);
    if (field == nullptr || field->index() >= std::numeric_limits<uint64_t>::digits) {
      FailUnpaired(name);
      return nullptr;
    }
    listed_ |= uint64_t{1} << field->index();
    return field;
  }

  const FieldDescriptor* FindSet(const char* name) {
    const FieldDescriptor* field = Find(name);
    return field != nullptr && IsSet(*field) ? field : nullptr;
  }

  // A plain field is always set, so its zero is never taken for a member's other default.
  bool IsSet(const FieldDescriptor& field) const {
    if (field.is_repeated()) return true;
    if (field.has_presence() && !reflection_.HasField(message_, &field)) return false;
    return field.cpp_type() != FieldDescriptor::CPPTYPE_ENUM ||
           !IsUnspecified(*reflection_.GetEnum(message_, &field));
  }

  template <typename Value>
  void Get(const FieldDescriptor& field, int index, std::optional<Value>& into) {
    Get(field, index, into.emplace());
  }

  template <typename Value>
  void Get(const FieldDescriptor& field, int index, Value& into) {
#define TM_GET(Type)                                            \
  (index == kSingular ? reflection_.Get##Type(message_, &field) \
                      : reflection_.GetRepeated##Type(message_, &field, index))
    if constexpr (std::is_same_v<Value, bool>) {
      into = TM_GET(Bool);
    } else if constexpr (std::is_same_v<Value, int64_t>) {
      into = field.cpp_type() == FieldDescriptor::CPPTYPE_INT32 ? TM_GET(Int32) : TM_GET(Int64);
    } else if constexpr (std::is_same_v<Value, double>) {
      into = TM_GET(Double);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      into = TM_GET(String);
    } else if constexpr (std::is_same_v<Value, Scalar>) {
      into = FromProto(dynamic_cast<const v1::Scalar&>(TM_GET(Message)));
    } else if constexpr (std::is_enum_v<Value>) {
      const std::string& name = TM_GET(Enum)->name();
      const std::optional<Value> value = EnumNamed<Value>(name);
      if (!value) return FailUnpaired(absl::StrCat(field.name(), " ", name));
      into = *value;
    } else if constexpr (requires { into.resize(0); }) {
      const int count = reflection_.FieldSize(message_, &field);
      into.resize(count);
      for (int i = 0; i < count; ++i) Get(field, i, into[i]);
    } else if (const absl::Status status = Read(TM_GET(Message), into); !status.ok()) {
      status_.Update({status.code(), absl::StrCat(field.name(), ".", status.message())});
    }
#undef TM_GET
  }

  void FailUnpaired(const std::string& what) {
    status_.Update(absl::InternalError(absl::StrCat(what, " is in only one of ", type_.full_name(),
                                                    " and the server's struct for it")));
  }

  const Message& message_;
  const google::protobuf::Descriptor& type_;
  const google::protobuf::Reflection& reflection_;
  uint64_t listed_ = 0;  // a bit for each field, by its index
  absl::Status status_;
};

absl::Status MissingOp() {
  const google::protobuf::OneofDescriptor& ops = *v1::Step::descriptor()->FindOneofByName("op");
  std::string names;
  for (int i = 0; i < ops.field_count(); ++i) {
    absl::StrAppend(&names, i > 0 ? ", " : "", ops.field(i)->name());
  }
  return Invalid("the op is missing or unknown, expected one of ", names);
}

}  // namespace

absl::StatusOr<Step> FromProto(const v1::Step& step, int index) {
  const auto convert = [&](const Message& message, auto op) -> absl::StatusOr<Step> {
    absl::Status status = CheckKnown(step, Depth::kShallow);
    status.Update(CheckKnown(message, Depth::kDeep));
    if (status.ok()) status = FieldReader::Read(message, op);
    if (!status.ok()) return At(status, "step ", index, " (", op.kName, ")");
    return Step{std::move(op),
                {step.inputs().begin(), step.inputs().end()},
                {step.outputs().begin(), step.outputs().end()}};
  };
  // With no default, an op that only the .proto has is a warning of the compiler's.
  switch (step.op_case()) {
#define TM_CASE(Name, name) \
  case v1::Step::k##Name:   \
    return convert(step.name(), Name##Op());
    TM_FOR_EACH_OP(TM_CASE)
#undef TM_CASE
    case v1::Step::OP_NOT_SET:
      break;
  }
  return At(MissingOp(), "step ", index);
}

absl::Status FindNetwork(const Networks& networks, Step& step, int index) {
  auto* op = std::get_if<ModelOp>(&step.op);
  if (op == nullptr) return absl::OkStatus();
  const auto found = networks.find(op->name);
  const absl::Status status =
      found == networks.end() ? UnknownName("network", op->name, networks) : found->second.status();
  if (!status.ok()) return At(status, "step ", index, " (", op->kName, ")");
  op->network = *found->second;
  return absl::OkStatus();
}

}  // namespace tensormill::service
