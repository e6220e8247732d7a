#include <algorithm>
#include <numeric>
#include <utility>

#include "tests/reference/accumulator.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

Tensor SwapLastAxes(const Tensor& x) {
  Dims axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  return x.Permute(axes);
}

// `x` as (batches..., lines, depth).
Tensor AsLines(const Tensor& x, bool swap) {
  if (x.rank() == 1) return x.Reshape({1, x.count()});
  return swap ? SwapLastAxes(x) : x;
}

DType ResultType(const MatmulOp& op, DType a, DType b) {
  if (op.dtype) return *op.dtype;
  if (IsFloat(a) || IsFloat(b)) return CommonType(a, b).value_or(DType::kFloat64);
  return IsUnsigned(a) && IsUnsigned(b) ? DType::kUInt64 : DType::kInt64;
}

std::vector<Real> Numbers(const Tensor& x) {
  std::vector<Real> numbers(x.count());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = x.Get(i);
  return numbers;
}

}  // namespace

Results Apply(const MatmulOp& op, const std::vector<Tensor>& inputs) {
  const Tensor a = AsLines(inputs[0], op.transpose_a);
  const Tensor b = AsLines(inputs[1], !op.transpose_b);
  const int64_t rows = a.shape()[a.rank() - 2];
  const int64_t columns = b.shape()[b.rank() - 2];
  const int64_t depth = a.shape().back();
  Dims shape(std::max(a.rank(), b.rank()) - 2, 1);
  for (const Tensor* x : {&a, &b}) {
    const int64_t missing = std::ssize(shape) - (x->rank() - 2);
    for (int axis = 0; axis < x->rank() - 2; ++axis) {
      if (x->shape()[axis] != 1) shape[missing + axis] = x->shape()[axis];
    }
  }
  const std::vector<Real> left = Numbers(a.Broadcast(Join(shape, {rows, depth})));
  const std::vector<Real> right = Numbers(b.Broadcast(Join(shape, {columns, depth})));
  if (inputs[0].rank() > 1) shape.push_back(rows);
  if (inputs[1].rank() > 1) shape.push_back(columns);

  const DType type = ResultType(op, a.dtype(), b.dtype());
  const bool narrow = Holds(DType::kFloat32, a.dtype()) && Holds(DType::kFloat32, b.dtype()) &&
                      type != DType::kFloat64;
  const Accumulator accumulator(narrow ? DType::kFloat32 : DType::kFloat64, type);
  const Real relative_error =
      accumulator.Serial((narrow ? std::min<int64_t>(depth, 16384) : depth) + 2);

  Tensor integers(type, shape);
  Expected floats = Expected::StartingFrom(integers);
  for (int64_t i = 0, n = integers.count(); i < n; ++i) {
    const int64_t row = i / columns * depth;
    const int64_t column = (i / columns / rows * columns + i % columns) * depth;
    if (IsFloat(type)) {
      Sum sum;
      for (int64_t k = 0; k < depth; ++k) sum.Add(left[row + k] * right[column + k]);
      const Real error = sum.Error(accumulator, relative_error);
      floats.Allow(i, sum.total, error == 0 ? 0 : error + depth * accumulator.tiniest);
    } else {
      const auto bits = [](Real x) { return static_cast<uint64_t>(static_cast<Whole>(x)); };
      uint64_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += bits(left[row + k]) * bits(right[column + k]);
      integers.SetBits(i, EncodeWrapped(type, sum));
    }
  }
  return std::vector{IsFloat(type) ? floats : Expected::Exactly(integers)};
}

}  // namespace tensormill::reference
