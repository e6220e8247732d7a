// The functions of Unary, and powers, from the vendors' device libraries.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/gpu/device/numbers.h"
#include "kernels/ops/map/kernel.h"
#include "kernels/ops/unary/kind.h"

namespace tensormill::gpu {

// For a divisor from 1 to 2, with none of the branches that `/` needs for others. The remainder
// corrects the quotient.
TM_DEVICE float DivideByOneToTwo(float dividend, float divisor) {
  const float reciprocal = RoughReciprocal(divisor);
  const float quotient = dividend * reciprocal;
  return std::fma(std::fma(-quotient, divisor, dividend), reciprocal, quotient);
}
TM_DEVICE double DivideByOneToTwo(double dividend, double divisor) { return dividend / divisor; }

template <typename Real>
TM_DEVICE Real Sigmoid(Real x) {
  const Real small = std::exp(-std::fabs(x));
  return DivideByOneToTwo(x > 0 ? 1 : small, 1 + small);
}

// Calls `use` with the function that `kind` names.
template <typename Real, typename Use>
TM_DEVICE void WithFunction(UnaryKind kind, Use use) {
  switch (kind) {
    case UnaryKind::kSqrt:
      return use([](Real x) { return std::sqrt(x); });
    case UnaryKind::kExp:
      return use([](Real x) { return std::exp(x); });
    case UnaryKind::kLog:
      return use([](Real x) { return std::log(x); });
    case UnaryKind::kSigmoid:
      return use([](Real x) { return Sigmoid(x); });
    case UnaryKind::kTanh:
      return use([](Real x) { return std::tanh(x); });
    case UnaryKind::kFloor:
      return use([](Real x) { return std::floor(x); });
    case UnaryKind::kCeil:
      return use([](Real x) { return std::ceil(x); });
    default:
      return use([](Real x) { return std::rint(x); });
  }
}

template <typename Real>
TM_DEVICE_CALL Real ApplyToOne(UnaryKind kind, Real x) {
  WithFunction<Real>(kind, [&](auto f) { x = f(x); });
  return x;
}

// Every kernel that reads a LazyTensor has a copy of this, so only the commonest are inlined.
template <typename Real, int kCount>
TM_DEVICE void Apply(UnaryKind kind, Real (&x)[kCount]) {
  if constexpr (sizeof(Real) == 4) {
    if (kind == UnaryKind::kExp) return Transform(x, x, [](Real value) { return std::exp(value); });
    if (kind == UnaryKind::kSigmoid)
      return Transform(x, x, [](Real value) { return Sigmoid(value); });
  }
  Transform(x, x, [kind](Real value) { return ApplyToOne(kind, value); });
}

template <typename Number>
TM_DEVICE_CALL Number Power(Number base, Number exponent) {
  if constexpr (std::is_integral_v<Number>) {
    return IntegerPower(base, exponent);
  } else {
    // In float64, so that a float32 power that is a whole number comes out as one.
    return exponent == 2 ? base * base : std::pow(double{base}, double{exponent});
  }
}

}  // namespace tensormill::gpu
