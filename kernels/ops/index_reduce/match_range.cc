#include "kernels/ops/index_reduce/match_range.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"

namespace tensormill::plan {
namespace {

using Kind = Condition::Kind;
constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

// Real numbers from `low` to `high`.
struct Interval {
  long double low;
  long double high;
  bool low_open = false;
  bool high_open = false;
};

constexpr Interval kNothing{1, 0};

// The numbers that meet the condition, or for those of IsOutside, that do not.
Interval IntervalOf(Kind kind, long double c, long double tolerance) {
  switch (kind) {
    case Kind::kWithin:
    case Kind::kNotWithin:
      return {c - tolerance, c + tolerance};
    case Kind::kEqual:
    case Kind::kNotEqual:
      return {c, c};
    case Kind::kLess:
    case Kind::kLessEqual:
      return {-kInfinity, c, false, kind == Kind::kLess};
    case Kind::kGreater:
    case Kind::kGreaterEqual:
      return {c, kInfinity, kind == Kind::kGreater, false};
    case Kind::kAbsLess:
    case Kind::kAbsGreaterEqual:
      return {-c, c, true, true};
    case Kind::kAbsLessEqual:
    case Kind::kAbsGreater:
      return {-c, c};
    case Kind::kIsNan:
      return kNothing;
    default:
      return {-kInfinity, kInfinity, true, true};
  }
}

bool IsOpposite(Kind kind) {
  return kind == Kind::kNotWithin || kind == Kind::kNotEqual || kind == Kind::kIsNotFinite;
}

bool IsOutside(Kind kind) {
  return IsOpposite(kind) || kind == Kind::kAbsGreater || kind == Kind::kAbsGreaterEqual ||
         kind == Kind::kIsInfinite;
}

// The least Float that is not below `bound`, or if `open` above it.
template <typename Float>
long double LeastFrom(long double bound, bool open) {
  const auto nearest = static_cast<Float>(bound);
  if (nearest > bound || (nearest == bound && !open)) return nearest;
  return std::nextafter(nearest, std::numeric_limits<Float>::infinity());
}

// The same values of `dtype` between closed ends that kernels can hold.
Interval Closed(const Interval& interval, DType dtype) {
  const auto [low, high, low_open, high_open] = interval;
  if (low > high || (low == high && (low_open || high_open))) return kNothing;
  if (IsFloat(dtype)) {
    const auto least = dtype == DType::kFloat64 ? LeastFrom<double> : LeastFrom<float>;
    return {least(low, low_open), -least(-high, high_open)};
  }
  const Interval whole{
      std::max<long double>(low_open ? std::floor(low) + 1 : std::ceil(low), IntegerMin(dtype)),
      std::min<long double>(high_open ? std::ceil(high) - 1 : std::floor(high), IntegerMax(dtype))};
  return whole.low > whole.high ? kNothing : whole;
}

MatchRange::Bound ToBound(long double value, DType dtype) {
  if (IsFloat(dtype)) return {.real = static_cast<double>(value)};
  if (IsSigned(dtype)) return {.integer = static_cast<int64_t>(value)};
  return {.natural = static_cast<uint64_t>(value)};
}

long double RoundedTo(DType dtype, const Scalar& value) {
  alignas(double) std::byte element[sizeof(double)];
  std::visit([&](auto number) { StoreAs(dtype, element, 0, number); }, value);
  const auto rounded = LoadAs<double>(dtype, element, 0);
  return std::isinf(rounded) ? ExactValue(value) : rounded;
}

}  // namespace

absl::StatusOr<MatchRange> PlanMatch(const Condition& condition, DType dtype, bool skip_nan) {
  const Kind kind = condition.kind;
  long double c = ExactValue(condition.value);
  long double tolerance = ExactValue(condition.tolerance);
  if (std::isnan(c)) return Invalid("condition.value is nan, expected a number (or use IS_NAN)");
  if (!std::isfinite(tolerance) || tolerance < 0) {
    return Invalid("condition.tolerance is ", ToString(condition.tolerance),
                   ", expected a finite number that is not negative");
  }
  if (tolerance != 0 && kind != Kind::kWithin && kind != Kind::kNotWithin) {
    return Invalid("condition.tolerance is ", ToString(condition.tolerance),
                   ", expected 0: it applies only to WITHIN and NOT_WITHIN");
  }
  const bool classifies = kind == Kind::kIsInfinite || kind == Kind::kIsNan ||
                          kind == Kind::kIsFinite || kind == Kind::kIsNotFinite;
  if (c != 0 && classifies) {
    return Invalid("condition.value is ", ToString(condition.value),
                   ", expected 0: this condition compares with nothing");
  }

  if (IsFloat(dtype)) {
    c = RoundedTo(dtype, condition.value);
  } else if (c == std::floor(c)) {
    tolerance = std::floor(tolerance);  // keeps c + tolerance exact up to 2^64
  }
  const Interval interval = Closed(IntervalOf(kind, c, tolerance), dtype);
  return MatchRange{
      .low = ToBound(interval.low, dtype),
      .high = ToBound(interval.high, dtype),
      .outside = IsOutside(kind),
      .nan_matches = !skip_nan && (IsOpposite(kind) || kind == Kind::kIsNan),
  };
}

}  // namespace tensormill::plan
