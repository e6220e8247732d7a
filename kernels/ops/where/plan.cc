// Where: a formula that casts both choices to the result's type, and picks.
#include "kernels/core/status_macros.h"
#include "kernels/ops/fused/writer.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const WhereOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 3, "condition, a, b"));
  const DType a = inputs[1].dtype();
  const DType b = inputs[2].dtype();
  const std::optional<DType> common = op.dtype ? op.dtype : CommonType(a, b);
  if (!common && !IsFloat(a) && !IsFloat(b)) {
    return Invalid("a and b are ", DTypeName(a), " and ", DTypeName(b),
                   ", expected types that one type holds exactly, or a dtype");
  }
  const DType dtype = common.value_or(DType::kFloat64);
  const Dims shape =
      WidestShape(inputs[0].shape(), WidestShape(inputs[1].shape(), inputs[2].shape()));
  for (const Value& input : inputs) {
    if (BroadcastStrides(input.shape(), input.strides, shape)) continue;
    return Invalid("the inputs have shapes ", ToString(inputs[0].shape()), ", ",
                   ToString(inputs[1].shape()), " and ", ToString(inputs[2].shape()),
                   ", expected shapes that broadcast");
  }

  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, shape}));
  if (result.empty()) return Values{result};
  FormulaWriter writer(result.type.count());
  Formula::Instruction choice{.kind = Formula::Instruction::Kind::kWhere};
  for (int i = 0; i < 3; ++i) {
    TM_ASSIGN_OR_RETURN(const int leaf, writer.Leaf(inputs[i], shape, builder));
    choice.operands[(i + 2) % 3] = writer.Cast(leaf, i == 0 ? DType::kBool : dtype);
  }
  writer.Add(choice, dtype);
  writer.Emit(result, builder);
  return Values{result};
}

}  // namespace tensormill::plan
