#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/reference/lines.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

bool Above(Real a, Real b) { return std::isnan(a) ? !std::isnan(b) : a > b; }

}  // namespace

IndexAndValue TopK(const TopKOp& op, const Tensor& x) {
  const Lines lines(x, {op.axis}, /*keep_dims=*/false);
  Dims shape = x.shape();
  shape[Axis(op.axis, x.rank())] = op.k;
  const Tensor indices(op.index_dtype, shape);
  const Tensor values(x.dtype(), shape);
  Tensor index_lines = indices.Permute(Join(lines.kept, lines.reduced));
  Tensor value_lines = values.Permute(Join(lines.kept, lines.reduced));

  std::vector<Real> line(lines.length);
  std::vector<int64_t> order(lines.length);
  const auto comes_first = [&](int64_t a, int64_t b) {
    if (Above(line[a], line[b])) return !op.smallest;
    if (Above(line[b], line[a])) return op.smallest;
    return op.last_tie ? a > b : a < b;
  };
  for (int64_t i = 0; i < lines.count; ++i) {
    for (int64_t j = 0; j < lines.length; ++j) line[j] = lines.elements.Get(i * lines.length + j);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + op.k, order.end(), comes_first);
    for (int64_t j = 0; j < op.k; ++j) {
      index_lines.Set(i * op.k + j, order[j]);
      value_lines.SetBits(i * op.k + j, lines.elements.Bits(i * lines.length + order[j]));
    }
  }
  return {Expected::Exactly(indices), Picked(values)};
}

}  // namespace tensormill::reference
