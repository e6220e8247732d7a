#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/reference/accumulator.h"
#include "tests/reference/lines.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Natural = __uint128_t;

struct Estimate {
  Real value;
  Real error = 0;
};

DType ResultType(const ReduceOp& op, DType input) {
  using enum ReduceKind;
  if (op.dtype) return *op.dtype;
  if (op.kind == kAny || op.kind == kAll) return DType::kBool;
  if (IsFloat(input) || op.kind == kMin || op.kind == kMax) return input;
  if (op.kind == kMean || op.kind == kL2) return DType::kFloat64;
  return IsUnsigned(input) ? DType::kUInt64 : DType::kInt64;
}

Real Extreme(ReduceKind kind, DType type, const std::vector<Real>& line) {
  using enum ReduceKind;
  Real best = kind == kMax ? Lowest(type) : Highest(type);
  if (IsFloat(type)) best = kind == kMax ? -kInf : kInf;
  for (const Real x : line) {
    if (std::isnan(x)) return kNan;
    best = kind == kMax ? std::max(best, x) : std::min(best, x);
  }
  return best;
}

Real IntegerL2(const std::vector<Real>& line) {
  Natural sum = 0;
  for (const Real x : line) {
    const Natural size = static_cast<uint64_t>(std::abs(x));
    if (__builtin_add_overflow(sum, size * size, &sum)) return kInf;
  }
  Natural root = Encode(DType::kUInt64, std::sqrt(static_cast<Real>(sum)));
  while (root * root > sum) --root;
  while (sum - root * root > 2 * root) ++root;
  return static_cast<Real>(root);
}

uint64_t IntegerResult(ReduceKind kind, DType output, const std::vector<Real>& line) {
  using enum ReduceKind;
  if (kind == kL2) return Encode(output, IntegerL2(line));
  Natural total = kind == kProd ? 1 : 0;  // wraps, but far above any sum that a mean needs
  for (const Real x : line) {
    const Natural size = static_cast<uint64_t>(std::abs(x));
    const Natural value = x < 0 ? -size : size;
    if (kind == kSum || kind == kMean) total += value;
    if (kind == kProd) total *= value;
    if (kind == kL1) total += size;
    if (kind == kSumSquare) total += size * size;
  }
  const auto result = static_cast<Whole>(total);
  return EncodeWrapped(output, kind == kMean ? result / std::ssize(line) : result);
}

Estimate LogSumExp(const Accumulator& accumulator, const std::vector<Real>& line) {
  const Real peak = Extreme(ReduceKind::kMax, DType::kFloat64, line);
  if (!std::isfinite(peak)) return {peak};
  Real sum = 0;
  for (const Real x : line) sum += std::exp(static_cast<double>(x - peak));
  const Real result = peak + std::log(sum);
  // A relative error in the sum is an absolute one in its logarithm.
  return {result, accumulator.Blocked(std::ssize(line) + 16) +
                      accumulator.Serial(4) * (std::abs(peak) + std::abs(result))};
}

Estimate FloatResult(ReduceKind kind, const Accumulator& accumulator,
                     const std::vector<Real>& line) {
  using enum ReduceKind;
  const int64_t count = std::ssize(line);
  if (kind == kLogSumExp) return LogSumExp(accumulator, line);
  if (kind == kProd) {
    Real product = 1;
    int64_t roundings = 0;
    for (const Real x : line) {
      product *= x;
      if (std::abs(x) != 1) roundings += 2;  // an integer may round on its way in, too
    }
    return {product, std::abs(product) * accumulator.Serial(roundings)};
  }

  const bool squares = kind == kL2 || kind == kSumSquare;
  Sum sum;
  for (const Real x : line) sum.Add(squares ? x * x : kind == kL1 ? std::abs(x) : x);
  const Real error = sum.Error(accumulator, accumulator.Blocked(count + 2));
  const Real last_steps = accumulator.Serial(4);
  switch (kind) {
    case kMean: {
      const Real mean = sum.total / count;
      return {mean, error / count + std::abs(mean) * last_steps + accumulator.tiniest / 2};
    }
    case kL2: {  // Scaling against overflow may round even whole numbers.
      const Real norm = std::sqrt(sum.total);
      return {norm, norm * accumulator.Blocked(count + 8) + (norm > 0 ? accumulator.tiniest : 0)};
    }
    case kSumSquare:  // Each square may underflow.
      return {sum.total, error + (sum.whole ? 0 : count * accumulator.tiniest)};
    case kLogSum: {
      const Real log = std::log(sum.total);
      return {log, 2 * error / sum.total + (1 + std::abs(log)) * last_steps};
    }
    default:
      return {sum.total, error};
  }
}

}  // namespace

Expected Reduce(const ReduceOp& op, const Tensor& x) {
  using enum ReduceKind;
  const Lines lines(x, op.noop_with_empty_axes ? op.axes : AxesOrAll(op.axes, x.rank()),
                    op.keep_dims);
  const DType type = ResultType(op, x.dtype());
  const Accumulator accumulator(x.dtype(), type);
  Expected result = Expected::StartingFrom(Tensor(type, lines.result_shape));
  std::vector<Real> line;
  for (int64_t i = 0; i < lines.count; ++i) {
    line.clear();
    for (int64_t j = 0; j < lines.length; ++j) {
      const Real element = lines.elements.Get(i * lines.length + j);
      if (!op.skip_nan || !std::isnan(element)) line.push_back(element);
    }
    Estimate estimate{};
    if (op.kind == kAny || op.kind == kAll) {
      const int64_t zeros = std::ranges::count(line, 0);
      estimate.value = (op.kind == kAny ? zeros < std::ssize(line) : zeros == 0) ? 1 : 0;
    } else if (op.kind == kMin || op.kind == kMax) {
      const bool all_skipped = line.empty() && lines.length > 0;
      estimate.value = all_skipped ? kNan : Extreme(op.kind, x.dtype(), line);
    } else if (IsFloat(type)) {
      estimate = FloatResult(op.kind, accumulator, line);
    } else {
      estimate.value = Decode(type, IntegerResult(op.kind, type, line));
    }
    result.Allow(i, estimate.value, estimate.error);
  }
  return result;
}

}  // namespace tensormill::reference
