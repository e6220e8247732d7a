#include <algorithm>
#include <cmath>

#include "tests/reference/accumulator.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

std::vector<Real> SoftmaxOf(std::vector<Real> line, bool log) {
  const auto highest = std::ranges::max_element(line);
  const Real peak = *highest;
  if (std::isinf(peak) || std::ranges::any_of(line, [](Real x) { return std::isnan(x); })) {
    std::ranges::fill(line, kNan);
    return line;
  }
  // The peak's own term is 1, and would swallow small ones.
  Real others = 0;
  for (const Real& x : line) others += &x == &*highest ? 0 : std::exp(x - peak);
  const Real logarithm = std::log1p(others);
  for (Real& x : line) x = log ? x - peak - logarithm : std::exp(x - peak) / (1 + others);
  return line;
}

}  // namespace

Results Apply(const SoftmaxOp& op, const std::vector<Tensor>& inputs) {
  const Tensor& x = inputs[0];
  const DType type = op.dtype.value_or(x.dtype());
  const int64_t axis = Axis(op.axis, x.rank());
  const int64_t length = x.shape()[axis];
  const int64_t step = Product(Part(x.shape(), axis + 1, x.rank()));
  const Accumulator accumulator(x.dtype(), type);
  const bool wide = x.dtype() == DType::kFloat64 || type == DType::kFloat64;
  const Real relative_error = wide ? accumulator.Serial(length + 2000) : 2e-5L;

  Expected result = Expected::StartingFrom(Tensor(type, x.shape()));
  for (int64_t line = 0; line * length < x.count(); ++line) {
    const int64_t first = line / step * length * step + line % step;
    std::vector<Real> given(length);
    for (int64_t i = 0; i < length; ++i) given[i] = x.Get(first + i * step);
    const std::vector<Real> values = SoftmaxOf(given, op.log);
    for (int64_t i = 0; i < length; ++i) {
      const Real error = std::abs(values[i]) * relative_error + 4 * length * accumulator.tiniest;
      result.Allow(first + i * step, values[i], given[i] == -kInf ? 0 : error);
    }
  }
  return std::vector{result};
}

}  // namespace tensormill::reference
