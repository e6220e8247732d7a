// Writes any op's struct as its message's bytes, by the names in the struct's ListFields.
//
// A client's call of one op comes here each time, so names are looked up only once. Filling in a
// message by reflection would take several times as long.
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/internal/wire.h"
#include "kernels/core/enum_names.h"

namespace tensormill::client::internal {
namespace {

namespace pb = google::protobuf;
using pb::io::CodedOutputStream;

// Clamps, so that the server refuses an axis such as 2^32 instead of seeing 0.
int32_t Narrow(int64_t number) {
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<int32_t>(std::clamp<int64_t>(number, Limits::min(), Limits::max()));
}

// An enum pairs with one of the protocol's, so `field` has the same type in every call.
template <typename Enum>
int WireNumber(Enum value, const pb::FieldDescriptor& field) {
  static const auto numbers = [&field] {
    const pb::EnumDescriptor& type = *field.enum_type();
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

// Finds a struct's fields, in the order that it lists them. The server's tests show that they
// exist.
struct FieldFinder {
  const pb::Descriptor& type;
  std::vector<const pb::FieldDescriptor*> found;

  void Field(const char* name, const auto&... /*rest*/) {
    found.push_back(type.FindFieldByName(name));
  }
  void Required(const char* name, const auto&... /*rest*/) { Field(name); }
  void UnlessZero(const char* name, const auto&... /*rest*/) { Field(name); }
  void OneOf(const char* name, const auto&... /*rest*/) { Field(name); }
  void Wrapped(const char* name, const auto&... /*rest*/) { Field(name); }
};

// Appends fields in protobuf's encoding.
class Bytes {
 public:
  explicit Bytes(std::string& out) : out_(out) {}

  void Varint(int field, int64_t number) {
    Insert(out_.size(), field << 3);
    Insert(out_.size(), number);
  }
  void Double(int field, double number) {
    Insert(out_.size(), field << 3 | 1);
    uint8_t bytes[sizeof(number)];
    CodedOutputStream::WriteLittleEndian64ToArray(std::bit_cast<uint64_t>(number), bytes);
    out_.append(std::begin(bytes), std::end(bytes));
  }
  void String(int field, const std::string& text) {
    Delimited(field, [&] { out_ += text; });
  }
  // The field holds what `append` appends.
  void Delimited(int field, absl::FunctionRef<void()> append) {
    Insert(out_.size(), field << 3 | 2);
    const size_t start = out_.size();
    append();
    Insert(start, out_.size() - start);
  }

 private:
  void Insert(size_t position, uint64_t number) {
    uint8_t bytes[10];
    const uint8_t* end = CodedOutputStream::WriteVarint64ToArray(number, bytes);
    out_.insert(position, reinterpret_cast<const char*>(bytes), end - bytes);
  }

  std::string& out_;
};

// The `fields` that kernels/core/ops.h describes.
class FieldWriter {
 public:
  // A struct pairs with one message, so `field` has the same type in every call.
  template <typename Struct>
  static void Write(const pb::FieldDescriptor& field, const Struct& from, Bytes out) {
    out.Delimited(field.number(), [&] {
      if constexpr (!std::is_empty_v<Struct>) {
        static const auto& fields = *[&field] {
          FieldFinder finder{*field.message_type(), {}};
          Struct().ListFields(finder);
          return new std::vector(std::move(finder.found));  // threads may outlive statics
        }();
        FieldWriter writer(fields.data(), out);
        const_cast<Struct&>(from).ListFields(writer);  // which only passes its members on
      }
    });
  }

  void Field(const char* /*name*/, const auto& member) { Put(**next_++, member); }
  void Required(const char* name, auto member) { Field(name, member); }
  void UnlessZero(const char* name, int64_t member) { Field(name, member); }

  template <typename Variant, typename Choice>
  void OneOf(const char* /*name*/, const Variant& member, [[maybe_unused]] const Choice& choice) {
    const pb::FieldDescriptor& field = **next_++;
    const Choice* held = std::get_if<Choice>(&member);
    if (held == nullptr) return;
    if constexpr (std::is_same_v<Choice, ReorderOp::Blocks>) {
      if (held->to_space != choice.to_space) return;  // the struct serves two fields
    }
    Put(field, *held);
  }

  template <typename Value>
  void Wrapped(const char* /*name*/, const char* /*inner*/, const std::optional<Value>& member,
               const Value& /*absent*/) {
    const pb::FieldDescriptor& field = **next_++;
    if (!member) return;
    out_.Delimited(field.number(), [&] { Put(*field.message_type()->field(0), *member); });
  }

 private:
  FieldWriter(const pb::FieldDescriptor* const* fields, Bytes out) : next_(fields), out_(out) {}

  // A zero counts only in a list, or in an `optional` field, which is a oneof to protobuf.
  void PutVarint(const pb::FieldDescriptor& field, int64_t number) {
    if (number == 0 && !field.is_repeated() && field.containing_oneof() == nullptr) return;
    out_.Varint(field.number(), number);
  }

  template <typename Value>
  void Put(const pb::FieldDescriptor& field, const std::optional<Value>& value) {
    if (value) Put(field, *value);
  }

  template <typename Value>
  void Put(const pb::FieldDescriptor& field, const Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      PutVarint(field, int64_t{value});
    } else if constexpr (std::is_same_v<Value, int64_t>) {
      PutVarint(field, field.type() == pb::FieldDescriptor::TYPE_INT32 ? Narrow(value) : value);
    } else if constexpr (std::is_same_v<Value, double>) {
      out_.Double(field.number(), value);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      out_.String(field.number(), value);
    } else if constexpr (std::is_same_v<Value, Scalar>) {
      v1::Scalar scalar;
      ToWire(value, scalar);
      out_.String(field.number(), scalar.SerializeAsString());
    } else if constexpr (std::is_enum_v<Value>) {
      PutVarint(field, WireNumber(value, field));
    } else if constexpr (requires { value.begin(); }) {
      for (const auto& element : value) Put(field, element);
    } else {
      Write(field, value, out_);
    }
  }

  const pb::FieldDescriptor* const* next_;
  Bytes out_;
};

}  // namespace

void AppendStep(const Op& op, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, std::string& request) {
  Bytes out(request);
  const auto write_op = [&]<typename Struct>(const Struct& held) {
    static const auto* const field = v1::Step::descriptor()->FindFieldByName(Struct::kName);
    FieldWriter::Write(*field, held, out);
  };
  out.Delimited(v1::RunRequest::kStepsFieldNumber, [&] {
    for (const std::string& name : inputs) out.String(v1::Step::kInputsFieldNumber, name);
    for (const std::string& name : outputs) out.String(v1::Step::kOutputsFieldNumber, name);
    std::visit(write_op, op);
  });
}

}  // namespace tensormill::client::internal
