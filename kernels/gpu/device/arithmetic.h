// Map's arithmetic on words in registers: in float32, in 32-bit integers, or in 64 bits for all
// other types.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/gpu/device/numbers.h"
#include "kernels/ops/map/kernel.h"

namespace tensormill::gpu {

// Leaves the result in `a`.
template <typename Number, int kCount, typename Function>
TM_DEVICE void Zip(Number (&a)[kCount], const Number (&b)[kCount], Function f) {
  TM_UNROLL
  for (int i = 0; i < kCount; ++i) a[i] = static_cast<Number>(f(a[i], b[i]));
}

template <typename Number>
TM_DEVICE_CALL Number DivideIntegers(Number a, Number b) {
  if (b == 0) return 0;
  // The most negative number over -1 would overflow.
  if (std::is_signed_v<Number> && b == static_cast<Number>(-1)) {
    return static_cast<Number>(0 - static_cast<uint64_t>(a));
  }
  return a / b;
}

struct Operation {
  // Calls `use` with the function of two numbers that `kind` names. Wrapping is the type in which
  // sums and products are defined for all inputs.
  template <typename Wrapping, typename Number, typename Use>
  TM_DEVICE static void WithFunction(MapKind kind, Use use) {
    switch (kind) {
      case MapKind::kAdd:
        return use([](Wrapping x, Wrapping y) { return x + y; });
      case MapKind::kSubtract:
        return use([](Wrapping x, Wrapping y) { return x - y; });
      case MapKind::kMultiply:
        return use([](Wrapping x, Wrapping y) { return x * y; });
      case MapKind::kDivide:
        return use([](Number x, Number y) { return Quotient(x, y); });
      case MapKind::kAbsDifference:
        return use([](Number x, Number y) { return Distance<Wrapping>(x, y); });
      case MapKind::kMin:
        return use([](Number x, Number y) { return MinOrNan(x, y); });
      case MapKind::kMax:
        return use([](Number x, Number y) { return MaxOrNan(x, y); });
      default:
        break;
    }
    if (kind == MapKind::kGreater) return use([](Number x, Number y) { return x > y; });
    if (kind == MapKind::kGreaterEqual) return use([](Number x, Number y) { return x >= y; });
    if (kind == MapKind::kLess) return use([](Number x, Number y) { return x < y; });
    if (kind == MapKind::kLessEqual) return use([](Number x, Number y) { return x <= y; });
    use([kind](Number x, Number y) { return (x == y) == (kind == MapKind::kEqual); });
  }

  template <typename Wrapping, typename Number, int kCount>
  TM_DEVICE void Apply(Number (&a)[kCount], const Number (&b)[kCount]) const {
    WithFunction<Wrapping, Number>(kind, [&](auto f) { Zip(a, b, f); });
  }

  template <typename Number>
  TM_DEVICE static Number Quotient(Number x, Number y) {
    if constexpr (std::is_integral_v<Number>) {
      return DivideIntegers(x, y);
    } else {
      return x / y;
    }
  }

  template <typename Wrapping, typename Number>
  TM_DEVICE static Wrapping Distance(Number x, Number y) {
    if constexpr (std::is_integral_v<Number>) {
      return static_cast<Wrapping>(Larger(x, y)) - static_cast<Wrapping>(Smaller(x, y));
    } else {
      return std::fabs(x - y);
    }
  }

  // Leaves the results in `x`.
  template <typename Number, typename Word, int kCount>
  TM_DEVICE void OnIntegers(Word (&a)[kCount], Word (&b)[kCount], Number (&x)[kCount]) const {
    Number y[kCount];
    a_format.Extend(a);
    b_format.Extend(b);
    Transform(a, x, [](Number number) { return number; });
    Transform(b, y, [](Number number) { return number; });
    Apply<Word>(x, y);
  }

  MapKind kind;
  DType compute_type;
  Format a_format;
  Format b_format;
  Format output_format;
};

// Each of these leaves its results in `a`.
struct InFloat32 {
  using Word = uint32_t;

  template <int kCount>
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kCount], Word (&b)[kCount]) {
    float x[kCount];
    float y[kCount];
    op.a_format.Decode(a, x);
    op.b_format.Decode(b, y);
    op.Apply<float>(x, y);
    op.output_format.Encode(x, a);
  }
};

struct InInt32 {
  using Word = uint32_t;

  template <int kCount>
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kCount], Word (&b)[kCount]) {
    int32_t x[kCount];
    op.OnIntegers(a, b, x);
    Transform(x, a, [](Word number) { return number; });
  }
};

struct InWideTypes {
  using Word = uint64_t;

  template <int kCount>
  TM_DEVICE static void Run(const Operation& op, Word (&a)[kCount], Word (&b)[kCount]) {
    if (op.compute_type == DType::kInt64) {
      int64_t x[kCount];
      op.OnIntegers(a, b, x);
      op.output_format.Encode(x, a);
    } else if (op.compute_type == DType::kUInt64) {
      uint64_t x[kCount];
      op.OnIntegers(a, b, x);
      op.output_format.Encode(x, a);
    } else {
      double x[kCount];
      double y[kCount];
      op.a_format.Decode(a, x);
      op.b_format.Decode(b, y);
      op.Apply<double>(x, y);
      // A double has over twice a float's bits, so rounding again gives the float32 result.
      if (op.compute_type == DType::kFloat32) {
        Transform(x, x, [](double value) { return static_cast<float>(value); });
      }
      op.output_format.Encode(x, a);
    }
  }
};

enum class Domain : uint8_t { kFloat32, kInt32, kWide };

// The cheapest that gives the result of `compute`.
inline Domain DomainOf(MapKind kind, DType a, DType b, DType compute, DType output) {
  if (compute == DType::kFloat32 && HoldsExactly(DType::kFloat32, output)) return Domain::kFloat32;
  const bool truncates = IsInteger(output) && ElementBytes(output) <= 4;
  const bool logical =
      a == DType::kBool && b == a && (kind == MapKind::kMin || kind == MapKind::kMax);
  const bool enough = compute == DType::kInt64 && HoldsExactly(DType::kInt32, a) &&
                      HoldsExactly(DType::kInt32, b) &&
                      (truncates || ((IsComparison(kind) || logical) && output == DType::kBool));
  return enough ? Domain::kInt32 : Domain::kWide;
}

}  // namespace tensormill::gpu
