// Puts a case into words, for the message of a test that failed.
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/enum_names.h"
#include "tests/reference/case.h"

namespace tensormill::reference {
namespace {

// The `fields` that kernels/core/ops.h describes. It leaves out flags and options that are not set.
class FieldPrinter {
 public:
  template <typename Value>
  static std::string Words(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      return std::string(kEnumNames<Value>[static_cast<size_t>(value)]);
    } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
      return absl::StrCat(value);
    } else if constexpr (std::is_same_v<Value, Scalar>) {
      return ToString(value);
    } else if constexpr (requires { value.size(); }) {
      const auto append = [](std::string* text, const auto& item) { *text += Words(item); };
      return absl::StrCat("[", absl::StrJoin(value, ", ", append), "]");
    } else {
      FieldPrinter printer;
      if constexpr (!std::is_empty_v<Value>) Value{value}.ListFields(printer);
      return absl::StrCat("{", absl::StrJoin(printer.fields_, ", "), "}");
    }
  }

  void Field(const char* name, const auto& member) {
    if constexpr (requires { member.has_value(); }) {
      if (member) Field(name, *member);
    } else if constexpr (std::is_same_v<decltype(member), const bool&>) {
      if (member) fields_.emplace_back(name);
    } else {
      fields_.push_back(absl::StrCat(name, ": ", Words(member)));
    }
  }
  void Required(const char* name, const auto& member) { Field(name, member); }
  void UnlessZero(const char* name, int64_t member) { Field(name, member); }
  void Wrapped(const char* name, const char* /*inner*/, const auto& member, const auto& /*value*/) {
    Field(name, member);
  }
  template <typename Choice>
  void OneOf(const char* name, const auto& member, const Choice& choice) {
    const Choice* held = std::get_if<Choice>(&member);
    if (held == nullptr) return;
    if constexpr (requires { choice.to_space; }) {
      if (held->to_space != choice.to_space) return;
    }
    Field(name, *held);
  }

 private:
  std::vector<std::string> fields_;
};

}  // namespace

std::string Describe(const Case& test) {
  std::string text;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    const Tensor& input = test.inputs[i];
    absl::StrAppend(&text, "  ", InputName(i), ": ", ToString(input.type()),
                    input.dense() ? "" : " strides " + ToString(input.strides()), "\n");
  }
  for (const Step& step : test.steps) {
    absl::StrAppend(&text, "  (", absl::StrJoin(step.outputs, ", "), ") = ", OpName(step.op), "(",
                    absl::StrJoin(step.inputs, ", "), ") ",
                    std::visit([](const auto& op) { return FieldPrinter::Words(op); }, step.op),
                    "\n");
  }
  if (!test.source.empty()) absl::StrAppend(&text, "  after ", test.source, "\n");
  return text;
}

}  // namespace tensormill::reference
