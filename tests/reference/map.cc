#include <algorithm>
#include <cmath>
#include <type_traits>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

bool Compare(MapKind kind, Real a, Real b) {
  using enum MapKind;
  if (kind == kAnd) return a != 0 && b != 0;
  if (kind == kOr) return a != 0 || b != 0;
  if (kind == kXor) return (a != 0) != (b != 0);
  if (kind == kEqual) return a == b;
  if (kind == kNotEqual) return a != b;
  if (kind == kLess) return a < b;
  if (kind == kLessEqual) return a <= b;
  return kind == kGreater ? a > b : a >= b;
}

// From the exponent's highest bit down.
Whole WholePower(Whole base, Whole exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? WholePower(base, -exponent) : 0;
  uint64_t power = 1;
  for (int bit = 63; bit >= 0; --bit) {
    power *= power * ((exponent >> bit & 1) != 0 ? static_cast<uint64_t>(base) : 1);
  }
  return power;
}

Expected RealPower(const Tensor& a, const Tensor& b, DType compute, DType type) {
  Expected expected = Expected::StartingFrom(Tensor(type, a.shape()));
  for (int64_t i = 0; i < a.count(); ++i) {
    const auto base = static_cast<double>(Round(compute, a.Get(i)));
    const auto exponent = static_cast<double>(Round(compute, b.Get(i)));
    // On x86-64, glibc's long double form gets -inf to the power of -2^63 wrong.
    const Real power = std::isinf(base) ? std::pow(base, exponent) : std::pow(Real{base}, exponent);
    const Real rounded = Round(compute, power);
    expected.Allow(i, std::isinf(rounded) ? rounded : power, 2 * LastPlace(compute, power));
  }
  return expected;
}

template <typename Number>
Number Compute(MapKind kind, Number a, Number b) {
  using enum MapKind;
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(a) || std::isnan(b)) return kNan;
    if (kind == kAbsDifference) return std::abs(a - b);
  } else {
    if (kind == kPow) return WholePower(a, b);
    if (kind == kDivide && b == 0) return 0;
    if (kind == kMultiply) return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
  }
  if (kind == kAdd) return a + b;
  if (kind == kSubtract) return a - b;
  if (kind == kMultiply) return a * b;
  if (kind == kDivide) return a / b;
  if (kind == kAbsDifference) return std::max(a, b) - std::min(a, b);
  return kind == kMin ? std::min(a, b) : std::max(a, b);
}

}  // namespace

Dims BroadcastShape(const Dims& a, const Dims& b) {
  Dims shape(std::max(a.size(), b.size()), 1);
  for (const Dims* operand : {&a, &b}) {
    const size_t missing = shape.size() - operand->size();
    for (size_t axis = 0; axis < operand->size(); ++axis) {
      if ((*operand)[axis] != 1) shape[missing + axis] = (*operand)[axis];
    }
  }
  return shape;
}

std::optional<DType> CommonType(DType a, DType b) {
  for (const DType type : kAllTypes) {  // integers come first
    if (Holds(type, a) && Holds(type, b)) return type;
  }
  return std::nullopt;
}

Expected Map(const MapOp& op, const Tensor& a, const Tensor& b) {
  using enum MapKind;
  const Dims shape = BroadcastShape(a.shape(), b.shape());
  const Tensor left = a.Broadcast(shape);
  const Tensor right = b.Broadcast(shape);
  const bool compares = op.kind >= kEqual && op.kind != kPow;
  const DType common = CommonType(a.dtype(), b.dtype()).value_or(DType::kFloat64);
  DType usual = compares ? DType::kBool : common;
  if (op.kind == kDivide && !IsFloat(common)) {
    usual = Holds(DType::kFloat32, common) ? DType::kFloat32 : DType::kFloat64;
  }
  const DType type = op.dtype.value_or(usual);
  const bool in_float32 = Holds(DType::kFloat32, common) && type != DType::kFloat64;
  if (op.kind == kPow && (IsFloat(common) || IsFloat(type))) {
    return RealPower(left, right, in_float32 ? DType::kFloat32 : DType::kFloat64, type);
  }

  Tensor result(type, shape);
  for (int64_t i = 0, n = result.count(); i < n; ++i) {
    if (compares) {
      result.Set(i, Compare(op.kind, left.Get(i), right.Get(i)) ? 1 : 0);
    } else if (!IsFloat(common) && !IsFloat(type)) {
      result.SetBits(i, EncodeWrapped(type, Compute(op.kind, left.GetWhole(i), right.GetWhole(i))));
    } else if (in_float32) {
      result.Set(i, Compute<float>(op.kind, left.Get(i), right.Get(i)));
    } else {
      result.Set(i, Compute<double>(op.kind, left.Get(i), right.Get(i)));
    }
  }
  const bool either_zero = IsFloat(type) && (op.kind == kMin || op.kind == kMax);
  return either_zero ? Expected::ByValue(result) : Expected::Exactly(result);
}

}  // namespace tensormill::reference
