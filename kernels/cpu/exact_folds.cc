#include "kernels/cpu/exact_folds.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/core/wide_integer.h"

namespace tensormill::cpu {
namespace {

using simd::Fold;
using simd::Matrix;
using simd::States;

template <typename Element, typename Total>
struct Sum {
  using In = Element;
  using State = Total;
  static constexpr State kIdentity = 0;
  static State Term(In x) { return x; }
  static State Combine(State a, State b) { return a + b; }
};

template <typename Element>
struct WideSquares : Sum<Element, UInt128> {
  static UInt128 Term(Element x) { return Magnitude(x) * Magnitude(x); }
  static UInt128 Combine(UInt128 a, UInt128 b) { return SaturatingAdd(a, b); }
};

template <bool kSkipNan>
struct LongSquares : Sum<double, long double> {
  static State Term(In x) { return kSkipNan && std::isnan(x) ? 0 : static_cast<State>(x) * x; }
};

struct WrappingSquares : Sum<uint64_t, uint64_t> {
  static State Term(In x) { return x * x; }
};

struct WrappingProduct : Sum<uint64_t, uint64_t> {
  static constexpr State kIdentity = 1;
  static State Combine(State a, State b) { return a * b; }
};

template <typename Op>
Fold ScalarFold(DType type) {
  using In = typename Op::In;
  using State = typename Op::State;
  const auto rows = [](const Fold&, const Matrix& matrix, int64_t, States states) {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const auto* x = reinterpret_cast<const In*>(matrix.data + row * matrix.stride_bytes);
      State total = Op::kIdentity;
      for (int64_t i = 0; i < matrix.length; ++i) total = Op::Combine(total, Op::Term(x[i]));
      states.As<State>()[row] = total;
    }
  };
  const auto columns = [](const Fold&, const Matrix& matrix, int64_t, States states) {
    auto* totals = states.As<State>();
    std::fill_n(totals, matrix.length, Op::kIdentity);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const auto* x = reinterpret_cast<const In*>(matrix.data + row * matrix.stride_bytes);
      for (int64_t i = 0; i < matrix.length; ++i)
        totals[i] = Op::Combine(totals[i], Op::Term(x[i]));
    }
  };
  const auto merge = [](const Fold&, States states, States later, int64_t count) {
    auto* totals = states.As<State>();
    std::transform(totals, totals + count, later.As<State>(), totals, Op::Combine);
  };
  return {type, {sizeof(State), 0}, rows, columns, merge};
}

}  // namespace

Fold WideSumFold(DType input) {
  return input == DType::kUInt64 ? ScalarFold<Sum<uint64_t, Int128>>(input)
                                 : ScalarFold<Sum<int64_t, Int128>>(DType::kInt64);
}

Fold WideSquaresFold(DType input) {
  return input == DType::kUInt64 ? ScalarFold<WideSquares<uint64_t>>(input)
                                 : ScalarFold<WideSquares<int64_t>>(DType::kInt64);
}

Fold LongSquaresFold(bool skip_nan) {
  return skip_nan ? ScalarFold<LongSquares<true>>(DType::kFloat64)
                  : ScalarFold<LongSquares<false>>(DType::kFloat64);
}

Fold WrappingProductFold() { return ScalarFold<WrappingProduct>(DType::kInt64); }
Fold WrappingSquaresFold() { return ScalarFold<WrappingSquares>(DType::kInt64); }

}  // namespace tensormill::cpu
