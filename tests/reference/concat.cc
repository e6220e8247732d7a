#include <algorithm>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

DType TypeThatHolds(const std::vector<Tensor>& inputs) {
  for (const DType type : kAllTypes) {  // integers come first
    const auto fits = [type](const Tensor& x) { return Holds(type, x.dtype()); };
    if (std::ranges::all_of(inputs, fits)) return type;
  }
  return DType::kFloat64;
}

uint64_t CastElement(const Tensor& x, int64_t i, DType type) {
  if (x.dtype() == type) return x.Bits(i);
  if (IsFloat(x.dtype()) || !IsInteger(type)) return Encode(type, x.Get(i));
  return EncodeWrapped(type, x.GetWhole(i));
}

}  // namespace

Results Apply(const ConcatOp& op, const std::vector<Tensor>& inputs) {
  const int64_t axis = Axis(op.axis, inputs[0].rank());
  Dims shape = inputs[0].shape();
  shape[axis] = 0;
  for (const Tensor& x : inputs) shape[axis] += x.shape()[axis];
  Tensor result(op.dtype.value_or(TypeThatHolds(inputs)), shape);
  int64_t start = 0;
  for (const Tensor& x : inputs) {
    for (int64_t i = 0, n = x.count(); i < n; ++i) {
      Dims place = Coordinates(x.shape(), i);
      place[axis] += start;
      result.SetBits(Position(shape, place), CastElement(x, i, result.dtype()));
    }
    start += x.shape()[axis];
  }
  return std::vector{Expected::Exactly(result)};
}

}  // namespace tensormill::reference
