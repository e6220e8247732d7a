#include <cmath>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

Real Function(UnaryKind kind, Real x) {
  using enum UnaryKind;
  switch (kind) {
    case kAbs:
      return std::abs(x);
    case kNeg:
      return -x;
    case kSqrt:
      return std::sqrt(x);
    case kReciprocal:
      return 1 / x;
    case kExp:
      return std::exp(x);
    case kLog:
      return std::log(x);
    case kSigmoid:
      return 1 / (1 + std::exp(-x));
    case kTanh:
      return std::tanh(x);
    case kRelu:
      return x < 0 ? 0 : x;
    case kFloor:
      return std::floor(x);
    case kCeil:
      return std::ceil(x);
    case kRound:
      return std::nearbyint(x);
    default:
      return x == 0 ? 1 : 0;
  }
}

// Correctly rounded, which rounding a Real again would not always be.
template <typename Number>
Real Exact(UnaryKind kind, Number x) {
  if (kind == UnaryKind::kSqrt) return std::sqrt(x);
  return kind == UnaryKind::kReciprocal ? 1 / x : static_cast<Number>(Function(kind, x));
}

Whole WholeFunction(UnaryKind kind, Whole x) {
  if (kind == UnaryKind::kReciprocal) return x == 0 ? 0 : 1 / x;
  return static_cast<Whole>(Function(kind, static_cast<Real>(x)));
}

}  // namespace

Results Apply(const UnaryOp& op, const std::vector<Tensor>& inputs) {
  using enum UnaryKind;
  const Tensor& x = inputs[0];
  const bool fractional = op.kind >= kSqrt && op.kind <= kTanh;
  const bool inexact = fractional && op.kind >= kExp;
  const DType natural = Holds(DType::kFloat32, x.dtype()) ? DType::kFloat32 : DType::kFloat64;
  DType usual = fractional && !IsFloat(x.dtype()) ? natural : x.dtype();
  if (op.kind == kNot) usual = DType::kBool;
  const DType type = op.dtype.value_or(usual);
  const DType compute = type == DType::kFloat64 ? type : natural;

  Tensor result(type, x.shape());
  for (int64_t i = 0; i < x.count(); ++i) {
    const Real number = x.Get(i);
    const bool whole = !IsFloat(x.dtype()) && (!fractional || op.kind == kReciprocal);
    if (op.kind == kNot || (whole && op.kind >= kFloor && IsFloat(type))) {
      result.Set(i, Function(op.kind, number));
    } else if (whole && !IsFloat(type)) {
      result.SetBits(i, EncodeWrapped(type, WholeFunction(op.kind, x.GetWhole(i))));
    } else if (whole && number == 0 && !fractional) {
      result.Set(i, 0);  // an integer has no -0
    } else {
      result.Set(i, compute == DType::kFloat32 ? Exact<float>(op.kind, number)
                                               : Exact<double>(op.kind, number));
    }
  }
  if (!inexact) {
    const bool loose = op.kind == kRelu || x.dtype() == DType::kBool;
    return std::vector{loose ? Expected::ByValue(result) : Expected::Exactly(result)};
  }
  Expected expected = Expected::StartingFrom(result);
  const int ulps = op.kind == kExp || op.kind == kLog ? 2 : 4;
  for (int64_t i = 0; i < x.count(); ++i) {
    const Real value = Function(op.kind, Round(compute, x.Get(i)));
    if (std::isinf(Round(compute, value))) continue;
    expected.Allow(i, value, ulps * LastPlace(compute, value));
  }
  return std::vector{expected};
}

}  // namespace tensormill::reference
