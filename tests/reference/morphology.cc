#include <cmath>
#include <vector>

#include "tests/reference/ops.h"
#include "tests/reference/pictures.h"

namespace tensormill::reference {

Results Apply(const MorphologyOp& op, const std::vector<Tensor>& inputs) {
  const Tensor& x = inputs[0];
  const Pictures pictures(x, op.channels_last);
  Tensor result(x.dtype(), x.shape());
  for (int64_t i = 0, count = x.count(); i < count; ++i) {
    const int64_t row = pictures.RowOf(i);
    const int64_t column = pictures.ColumnOf(i);
    Real best = pictures.Beside(i, 0, 0);
    for (int64_t down = -(op.height / 2); down < op.height - op.height / 2; ++down) {
      if (row + down < 0 || row + down >= pictures.height()) continue;
      for (int64_t right = -(op.width / 2); right < op.width - op.width / 2; ++right) {
        if (column + right < 0 || column + right >= pictures.width()) continue;
        const Real value = pictures.Beside(i, down, right);
        const bool better = op.kind == MorphologyOp::Kind::kDilate ? value > best : value < best;
        if (better || std::isnan(value)) best = value;
      }
    }
    result.Set(i, best);
  }
  return std::vector{IsFloat(x.dtype()) ? Expected::ByValue(result) : Expected::Exactly(result)};
}

}  // namespace tensormill::reference
