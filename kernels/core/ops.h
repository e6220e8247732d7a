// Ops as a caller describes them, unchecked: one struct each, in kernels/ops/NAME/op.h.
//
// A struct's ListFields pairs each field of its message in ops.proto, by name, with a member. Enum
// values are paired by name too, as ABS_MAX with kAbsMax. `fields` offers:
//
//   Field(name, member)       An absent field, or an UNSPECIFIED enum, leaves the member's default.
//   Required(name, member)    An enum that may not be UNSPECIFIED.
//   UnlessZero(name, member)  A number for which 0 means the member's default.
//   OneOf(name, variant, x)   A message of a oneof, which is read into `x`.
//   Wrapped(name, inner, optional, x)
//                             A message whose only field, `inner`, is read into `x`.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/core/convert.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/op_list.h"

namespace tensormill {

using Op = std::variant<TM_OP_STRUCTS>;

inline const char* OpName(const Op& op) {
  return std::visit([](const auto& held) { return held.kName; }, op);
}

struct Step {
  Op op;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // What a named pipeline declares for the first output, whether or not a call asks for it.
  std::optional<DType> destination_dtype;
};

}  // namespace tensormill
