// Unary: what Map can say with a constant is a Map, and the rest are one instruction of a formula.
#include "kernels/core/status_macros.h"
#include "kernels/ops/fused/writer.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const UnaryOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const Value& x = inputs[0];
  const auto number = [&](double value) { return builder.Filled({x.dtype(), {}}, value); };
  const auto map = [&](MapKind kind, const Value& a, const Value& b) {
    return Plan(MapOp{kind, op.dtype}, std::array{a, b}, builder);
  };
  const bool real = IsFloat(x.dtype());
  switch (op.kind) {
    case UnaryKind::kAbs:
      return map(MapKind::kAbsDifference, x, number(0));
    case UnaryKind::kNeg:
      if (x.dtype() == DType::kBool) return Invalid("the input is bool, expected a number, or NOT");
      return real ? map(MapKind::kMultiply, x, number(-1)) : map(MapKind::kSubtract, number(0), x);
    case UnaryKind::kReciprocal:
      return map(MapKind::kDivide, number(1), x);
    case UnaryKind::kRelu:
      return map(MapKind::kMax, x, number(0));
    case UnaryKind::kNot:
      return map(MapKind::kEqual, x, number(0));
    case UnaryKind::kFloor:
    case UnaryKind::kCeil:
    case UnaryKind::kRound:
      if (real) break;
      return Plan(ReorderOp{.dtype = op.dtype}, inputs, builder);
    default:
      break;
  }

  const DType dtype = op.dtype.value_or(real ? x.dtype() : builder.Widened(FloatFor(x.dtype())));
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, x.shape()}));
  if (result.empty()) return Values{result};
  FormulaWriter writer(x.type.count());
  TM_ASSIGN_OR_RETURN(const int leaf, writer.Leaf(x, x.shape(), builder));
  writer.Add({.kind = Formula::Instruction::Kind::kUnary,
              .operands = {static_cast<uint8_t>(leaf)},
              .compute_type = dtype == DType::kFloat64 ? dtype : FloatFor(x.dtype()),
              .unary = op.kind},
             dtype);
  writer.Emit(result, builder);
  return Values{result};
}

}  // namespace tensormill::plan
