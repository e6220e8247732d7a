// Writes any op's struct into its message, by the names in the struct's ListFields.
#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "client/cpp/internal/wire.h"
#include "kernels/core/enum_names.h"

namespace tensormill::client::internal {
namespace {

namespace pb = google::protobuf;

// Clamps, so that the server refuses an axis such as 2^32 instead of seeing 0.
int32_t Narrow(int64_t number) {
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<int32_t>(std::clamp<int64_t>(number, Limits::min(), Limits::max()));
}

// An enum pairs with one of the protocol's, so `type` is the same in every call.
template <typename Enum>
int WireNumber(Enum value, const pb::EnumDescriptor& type) {
  static const auto numbers = [&type] {
    std::array<int, kEnumNames<Enum>.size()> table = {};
    table.fill(kNoSuchValue);
    for (int i = 0; i < type.value_count(); ++i) {
      const std::optional<Enum> own = EnumNamed<Enum>(type.value(i)->name());
      if (own) table[static_cast<size_t>(*own)] = type.value(i)->number();
    }
    return table;
  }();
  const auto index = static_cast<size_t>(value);
  return index < numbers.size() ? numbers[index] : kNoSuchValue;
}

// The `fields` that kernels/core/ops.h describes. The server's tests show that each name exists.
class FieldWriter {
 public:
  template <typename Struct>
  static void Write(const Struct& from, pb::Message& message) {
    if constexpr (!std::is_empty_v<Struct>) {
      FieldWriter writer(message);
      const_cast<Struct&>(from).ListFields(writer);  // which only passes its members on
    }
  }

  template <typename Member>
  void Field(const char* name, const Member& member) {
    Put(Find(name), member);
  }
  template <typename Enum>
  void Required(const char* name, Enum member) {
    Field(name, member);
  }
  void UnlessZero(const char* name, int64_t member) { Field(name, member); }

  template <typename Variant, typename Choice>
  void OneOf(const char* name, const Variant& member, [[maybe_unused]] const Choice& choice) {
    const pb::FieldDescriptor& field = Find(name);
    const Choice* held = std::get_if<Choice>(&member);
    if (held == nullptr) return;
    if constexpr (std::is_same_v<Choice, ReorderOp::Blocks>) {
      if (held->to_space != choice.to_space) return;  // the struct serves two fields
    }
    Put(field, *held);
  }

  template <typename Value>
  void Wrapped(const char* name, const char* inner, const std::optional<Value>& member,
               const Value& /*absent*/) {
    const pb::FieldDescriptor& field = Find(name);
    if (member) FieldWriter(Inner(field)).Field(inner, *member);
  }

 private:
  explicit FieldWriter(pb::Message& message)
      : message_(message), type_(*message.GetDescriptor()), reflection_(*message.GetReflection()) {}

  // Structs mostly list their fields in the message's order, which saves a search.
  const pb::FieldDescriptor& Find(const char* name) {
    const int next = listed_++;
    const bool in_order = next < type_.field_count() && type_.field(next)->name() == name;
    return *(in_order ? type_.field(next) : type_.FindFieldByName(name));
  }

  pb::Message& Inner(const pb::FieldDescriptor& field) {
    return *(field.is_repeated() ? reflection_.AddMessage(&message_, &field)
                                 : reflection_.MutableMessage(&message_, &field));
  }

  template <typename Value>
  void Put(const pb::FieldDescriptor& field, const std::optional<Value>& value) {
    if (value) Put(field, *value);
  }

  template <typename Value>
  void Put(const pb::FieldDescriptor& field, const Value& value) {
#define TM_PUT(Type, number)                                              \
  (field.is_repeated() ? reflection_.Add##Type(&message_, &field, number) \
                       : reflection_.Set##Type(&message_, &field, number))
    if constexpr (std::is_same_v<Value, bool>) {
      if (value || field.has_presence()) TM_PUT(Bool, value);
    } else if constexpr (std::is_same_v<Value, int64_t>) {
      const bool is_narrow = field.cpp_type() == pb::FieldDescriptor::CPPTYPE_INT32;
      is_narrow ? TM_PUT(Int32, Narrow(value)) : TM_PUT(Int64, value);
    } else if constexpr (std::is_same_v<Value, double>) {
      TM_PUT(Double, value);
    } else if constexpr (std::is_same_v<Value, Scalar>) {
      ToWire(value, dynamic_cast<v1::Scalar&>(Inner(field)));
    } else if constexpr (std::is_enum_v<Value>) {
      TM_PUT(EnumValue, WireNumber(value, *field.enum_type()));
    } else if constexpr (requires { value.begin(); }) {
      for (const auto& element : value) Put(field, element);
    } else {
      Write(value, Inner(field));
    }
#undef TM_PUT
  }

  pb::Message& message_;
  const pb::Descriptor& type_;
  const pb::Reflection& reflection_;
  int listed_ = 0;
};

#define TM_WRITE(Name, name)                         \
  void WriteOp(const Name##Op& op, v1::Step& step) { \
    FieldWriter::Write(op, *step.mutable_##name());  \
  }
TM_FOR_EACH_OP(TM_WRITE)
#undef TM_WRITE

}  // namespace

void ToWire(const Op& op, v1::Step& wire) {
  std::visit([&](const auto& held) { WriteOp(held, wire); }, op);
}

}  // namespace tensormill::client::internal
