// Random Reduce, IndexReduce and TopK requests.
#include <algorithm>
#include <cmath>

#include "tests/reference/cases/random_cases.h"
#include "tests/reference/lines.h"

namespace tensormill::reference {
namespace {

int64_t LengthOver(const Dims& shape, const Dims& axes) {
  int64_t length = 1;
  for (const int64_t axis : axes) length *= shape[Axis(axis, std::ssize(shape))];
  return length;
}

Dims SomeAxes(Random& random, int rank) {
  return random.Axes(rank, rank > 0 && random.OneIn(2) ? 1 : random.Between(0, rank));
}

// For ops that only compare, where no value is too large.
Tensor ComparedValues(Random& random, DType type, const Dims& shape) {
  Tensor x = random.Values(type, shape, random.UpTo(Flavor::kEdges));
  if (random.OneIn(3)) random.AddSpecials(x, random.Pick({int64_t{2}, x.count() / 20, x.count()}));
  return x;
}

Tensor ValuesToReduce(Random& random, const ReduceOp& op, const TensorType& type, int64_t length) {
  using enum ReduceKind;
  const auto& [dtype, shape] = type;
  if (op.kind == kMin || op.kind == kMax) return ComparedValues(random, dtype, shape);
  Tensor x(dtype, shape);
  if (op.kind == kAny || op.kind == kAll) {  // about one element a line decides
    x = random.Values(dtype, shape, Flavor::kEdges);
    for (int64_t i = 0, n = x.count(); i < n; ++i) {
      const bool zero = random.OneIn(length + 1) == (op.kind == kAll);
      if (zero != (x.Get(i) == 0)) x.Set(i, zero ? 0 : 1);
    }
  } else if (op.kind != kProd) {
    const Flavor flavor = op.kind == kLogSum ? Flavor::kPositive : random.UpTo(Flavor::kPositive);
    x = random.Values(dtype, shape, flavor);
    // Squares of 64-bit integers would overflow a float32 sum.
    const bool squares_in_float = op.kind == kSumSquare && op.dtype && IsFloat(*op.dtype);
    if (squares_in_float && Precision(dtype) > 53) x = random.Values(dtype, shape, Flavor::kTies);
  } else if (IsFloat(op.dtype.value_or(dtype))) {
    x = random.Factors(dtype, shape, length);
  } else {  // Odd factors never wrap to zero.
    for (int64_t i = 0, n = x.count(); i < n; ++i) x.SetBits(i, random.Next() | 1);
  }
  if (op.skip_nan || random.OneIn(4)) random.AddSpecials(x, 1 + x.count() / (length + 1));
  return x;
}

Scalar ScalarFor(Random& random, Real value) {
  if (value == std::rint(value) && !random.OneIn(3)) {
    if (value >= 0 && value < 0x1p64L && random.OneIn(2)) return static_cast<uint64_t>(value);
    if (value >= -0x1p63L && value < 0x1p63L) return static_cast<int64_t>(value);
  }
  return static_cast<double>(value);
}

Condition ConditionFor(Random& random, const Tensor& x) {
  using enum Condition::Kind;
  Condition condition = {.kind = random.UpTo(kIsNotFinite)};
  for (const Condition::Kind classifying : {kIsInfinite, kIsNan, kIsFinite, kIsNotFinite}) {
    if (condition.kind == classifying) return condition;
  }
  Real value = x.count() > 0 ? x.Get(random.Between(0, x.count() - 1)) : 0;
  if (random.OneIn(4)) value += random.Pick({-1.0, -0.5, 0.25, 1.0});
  if (random.OneIn(6)) value = random.Pick(EdgeValues(DType::kFloat64));
  if (condition.kind == kWithin || condition.kind == kNotWithin) {
    // A tolerance beside a far smaller number would ask for more bits than Real has.
    if (std::abs(value) < 0x1p-8 || std::abs(value) > 0x1p64L) value = 1;
    condition.tolerance = ScalarFor(random, random.Pick({0.0, 0.125, 1.5, 3.0, 1000.0}));
  }
  condition.value = ScalarFor(random, std::isnan(value) ? 0 : value);
  return condition;
}

// Now and then names only one of two outputs.
Case WithSomeOutputs(Random& random, Case test) {
  if (random.OneIn(5)) test.steps[0].outputs = {"index"};
  if (random.OneIn(8)) test.steps[0].outputs = {"", "value"};
  return test;
}

}  // namespace

Case RandomReduce(Random& random) {
  using enum ReduceKind;
  ReduceOp op = {.kind = random.OneIn(6) ? kSum : random.UpTo(kAll), .keep_dims = random.OneIn(3)};
  const bool takes_log = op.kind == kLogSum || op.kind == kLogSumExp;
  const DType type = takes_log ? random.Pick(kFloatTypes) : random.Type();
  const int rank = random.Rank();
  const Dims shape = random.Shape(rank, random.Budget());
  op.axes = SomeAxes(random, rank);
  op.noop_with_empty_axes = random.OneIn(4);
  op.skip_nan = IsFloat(type) && random.OneIn(4);
  if (op.kind != kAny && op.kind != kAll && random.OneIn(3)) {
    const DType wanted = random.Pick(kAllTypes);
    if (IsFloat(wanted) || (IsInteger(wanted) && Holds(wanted, type))) op.dtype = wanted;
  } else if (op.kind != kAny && op.kind != kAll && IsInteger(type) && random.OneIn(2)) {
    op.dtype = type;
  }
  const int64_t length =
      LengthOver(shape, op.noop_with_empty_axes ? op.axes : AxesOrAll(op.axes, rank));
  if (length == 0 && op.kind == kMean) op.dtype = DType::kFloat32;
  const Tensor x = ValuesToReduce(random, op, {type, shape}, length);
  // A repeated factor would overflow.
  return MakeCase("", op, {op.kind == kProd ? random.Restride(x) : random.AnyView(x)});
}

Case RandomIndexReduce(Random& random) {
  using Form = IndexReduceOp::IndexForm;
  const int rank = random.Rank();
  const Dims shape = random.Shape(rank, random.Budget());
  const Tensor x = ComparedValues(random, random.Type(), shape);
  IndexReduceOp op = {.kind = random.UpTo(IndexReduceKind::kLastMatch),
                      .axes = SomeAxes(random, rank),
                      .keep_dims = random.OneIn(3),
                      .skip_nan = IsFloat(x.dtype()) && random.OneIn(3)};
  const Dims axes = AxesOrAll(op.axes, rank);
  int64_t index_count = LengthOver(shape, axes);
  if (index_count == 0) op.kind = IndexReduceKind::kFirstMatch;
  if (!IsMatch(op.kind)) {
    op.last_tie = random.OneIn(2);
  } else if (!random.OneIn(10)) {
    op.condition = ConditionFor(random, x);
  }
  if (random.OneIn(5)) {
    op.index_form = Form::kFlat;
    index_count = std::max(index_count, x.count());
  } else if (rank > 0 && random.OneIn(4)) {
    op.index_form = Form::kCoordinate;
    op.coordinate_axis = random.Pick(axes);
    index_count = LengthOver(shape, {op.coordinate_axis});
  }
  op.index_dtype = random.IntegerTypeFor(IsMatch(op.kind) ? -1 : 0, index_count - 1);
  return WithSomeOutputs(random, MakeCase("", op, {random.AnyView(x)}));
}

Case RandomTopK(Random& random) {
  const int rank = random.Rank(1);
  const Dims shape = random.Shape(rank, random.Budget());
  const int64_t axis = random.OneIn(2) ? std::ranges::max_element(shape) - shape.begin()
                                       : random.Between(0, rank - 1);
  const int64_t length = shape[axis];
  const int64_t k = random.Pick({int64_t{1}, random.Between(0, 10), random.Between(0, 300),
                                 random.Between(0, length), length});
  const TopKOp op = {.k = std::min(k, length),
                     .axis = random.Spell(axis, rank),
                     .smallest = random.OneIn(2),
                     .last_tie = random.OneIn(3),
                     .index_dtype = random.IntegerTypeFor(0, length - 1)};
  const Tensor x = ComparedValues(random, random.Type(), shape);
  return WithSomeOutputs(random, MakeCase("", op, {random.AnyView(x)}));
}

}  // namespace tensormill::reference
