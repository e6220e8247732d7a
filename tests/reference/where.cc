#include "tests/reference/ops.h"

namespace tensormill::reference {

Results Apply(const WhereOp& op, const std::vector<Tensor>& inputs) {
  const Dims shape =
      BroadcastShape(inputs[0].shape(), BroadcastShape(inputs[1].shape(), inputs[2].shape()));
  const DType type =
      op.dtype.value_or(CommonType(inputs[1].dtype(), inputs[2].dtype()).value_or(DType::kFloat64));
  const auto choice = [&](int input) {
    return Reorder({.dtype = type}, {inputs[input]}).value().Broadcast(shape);
  };
  const Tensor condition = inputs[0].Broadcast(shape);
  const Tensor a = choice(1);
  const Tensor b = choice(2);
  Tensor result(type, shape);
  for (int64_t i = 0; i < result.count(); ++i) {
    result.SetBits(i, condition.Get(i) != 0 ? a.Bits(i) : b.Bits(i));
  }
  return std::vector{Expected::Exactly(result)};
}

}  // namespace tensormill::reference
