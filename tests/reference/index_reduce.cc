#include <cmath>
#include <variant>

#include "tests/reference/lines.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

Real ValueOf(const Scalar& scalar) {
  return std::visit([](auto number) { return static_cast<Real>(number); }, scalar);
}

bool Meets(Condition::Kind kind, Real x, Real c, Real tolerance) {
  using enum Condition::Kind;
  switch (kind) {
    case kWithin:
      return std::abs(x - c) <= tolerance || x == c;
    case kNotWithin:
      return !Meets(kWithin, x, c, tolerance);
    case kEqual:
      return x == c;
    case kNotEqual:
      return x != c;
    case kLess:
      return x < c;
    case kLessEqual:
      return x <= c;
    case kGreater:
      return x > c;
    case kGreaterEqual:
      return x >= c;
    case kAbsLess:
      return std::abs(x) < c;
    case kAbsLessEqual:
      return std::abs(x) <= c;
    case kAbsGreater:
      return std::abs(x) > c;
    case kAbsGreaterEqual:
      return std::abs(x) >= c;
    case kIsInfinite:
      return std::isinf(x);
    case kIsNan:
      return std::isnan(x);
    case kIsFinite:
      return std::isfinite(x);
    default:
      return !std::isfinite(x);
  }
}

int64_t FindMatch(const IndexReduceOp& op, const Lines& lines, int64_t line) {
  const Condition condition = op.condition.value_or(Condition{});
  const DType type = lines.elements.dtype();
  const Real tolerance = ValueOf(condition.tolerance);
  Real c = ValueOf(condition.value);
  if (IsFloat(type) && std::isfinite(Round(type, c))) c = Round(type, c);
  for (int64_t step = 0; step < lines.length; ++step) {
    const int64_t j = op.kind == IndexReduceKind::kFirstMatch ? step : lines.length - 1 - step;
    const Real x = lines.elements.Get(line * lines.length + j);
    if (op.skip_nan && std::isnan(x)) continue;
    if (Meets(condition.kind, x, c, tolerance)) return j;
  }
  return -1;
}

// Whether `a` is strictly better than `b`.
bool Beats(const IndexReduceOp& op, Real a, Real b) {
  using enum IndexReduceKind;
  if (std::isnan(a)) return !std::isnan(b) && !op.skip_nan;
  if (std::isnan(b)) return op.skip_nan;
  if (op.kind == kAbsMax) return std::abs(a) > std::abs(b);
  if (op.kind == kAbsMin) return std::abs(a) < std::abs(b);
  return op.kind == kMax ? a > b : a < b;
}

int64_t FindBest(const IndexReduceOp& op, const Lines& lines, int64_t line) {
  int64_t found = 0;
  Real best = lines.elements.Get(line * lines.length);
  for (int64_t j = 1; j < lines.length; ++j) {
    const Real x = lines.elements.Get(line * lines.length + j);
    if (op.last_tie ? !Beats(op, best, x) : Beats(op, x, best)) {
      found = j;
      best = x;
    }
  }
  return found;
}

int64_t IndexOf(const IndexReduceOp& op, const Tensor& x, const Lines& lines, int64_t line,
                int64_t found) {
  if (op.index_form == IndexReduceOp::IndexForm::kWithinAxes) return found;
  const Dims order = Join(lines.kept, lines.reduced);
  const Dims regrouped = Coordinates(x.Permute(order).shape(), line * lines.length + found);
  Dims coordinates(x.rank());
  for (int i = 0; i < x.rank(); ++i) coordinates[order[i]] = regrouped[i];
  if (op.index_form == IndexReduceOp::IndexForm::kFlat) return Position(x.shape(), coordinates);
  return coordinates[Axis(op.coordinate_axis, x.rank())];
}

}  // namespace

IndexAndValue IndexReduce(const IndexReduceOp& op, const Tensor& x) {
  const Lines lines(x, AxesOrAll(op.axes, x.rank()), op.keep_dims);
  const bool matches =
      op.kind == IndexReduceKind::kFirstMatch || op.kind == IndexReduceKind::kLastMatch;
  Tensor index(op.index_dtype, lines.result_shape);
  Tensor value(x.dtype(), lines.result_shape);
  for (int64_t i = 0; i < lines.count; ++i) {
    const int64_t found = matches ? FindMatch(op, lines, i) : FindBest(op, lines, i);
    index.Set(i, found < 0 ? -1 : IndexOf(op, x, lines, i, found));
    if (found >= 0) value.SetBits(i, lines.elements.Bits(i * lines.length + found));
  }
  return {Expected::Exactly(index), Picked(value)};
}

}  // namespace tensormill::reference
