// Folds that add or multiply. Lanes are as narrow as a block of terms allows, and blocks are
// joined in doubles or 64-bit integers.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/cpu/simd/fold.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/totals.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename State>
State Add(State a, State b) {
  return a + b;
}
template <typename State>
State Multiply(State a, State b) {
  return a * b;
}

// Integer states are unsigned, so that they wrap.
template <typename Element, typename LaneType>
struct Sum {
  using In = Element;
  using Lane = LaneType;
  using State = std::conditional_t<std::is_floating_point_v<Lane>, double, uint64_t>;
  static constexpr Lane kIdentity = 0;
  static constexpr auto Join = Add<State>;

  explicit Sum(const Fold&) {}
  HWY_INLINE Vec<Lane> Term(const In* x, int64_t) const { return LoadWidened<Lane>(x); }
  template <typename V>
  static HWY_INLINE V Combine(V a, V b) {
    return a + b;
  }
};

template <typename Op>
struct Multiplied : Op {
  static constexpr typename Op::Lane kIdentity = 1;
  static constexpr auto Join = Multiply<typename Op::State>;

  using Op::Op;
  template <typename V>
  static HWY_INLINE V Combine(V a, V b) {
    return a * b;
  }
};

template <typename Op>
struct Squared : Op {
  using Op::Op;
  HWY_INLINE auto Term(const typename Op::In* x, int64_t column) const {
    const auto term = Op::Term(x, column);
    return term * term;
  }
};

template <typename Op>
struct Absolute : Op {
  using Op::Op;
  HWY_INLINE auto Term(const typename Op::In* x, int64_t column) const {
    return hn::Abs(Op::Term(x, column));
  }
};

// Puts kStandIn in place of NaN, if the fold skips it.
template <typename In, typename Lane, int kStandIn = 0>
struct Skipping : Sum<In, Lane> {
  explicit Skipping(const Fold& fold)
      : Sum<In, Lane>(fold), stand_in(Splat<Lane>(fold.skip_nan ? kStandIn : NAN)) {}
  HWY_INLINE Vec<Lane> Term(const In* x, int64_t) const {
    const Vec<Lane> term = LoadWidened<Lane>(x);
    return hn::IfThenElse(hn::IsNaN(term), stand_in, term);
  }

  Vec<Lane> stand_in;
};

template <typename T>
struct Count : Sum<T, T> {
  using Sum<T, T>::Sum;
  HWY_INLINE Vec<T> Term(const T* x, int64_t) const {
    return hn::IfThenZeroElse(hn::IsNaN(LoadWidened<T>(x)), Splat<T>(1));
  }
};

States SecondPlane(States states) { return {{states.planes[1], nullptr}}; }

template <Fold::Kernel kFirst, Fold::Kernel kSecond>
void Both(const Fold& fold, const Matrix& matrix, int64_t position, States states) {
  kFirst(fold, matrix, position, states);
  kSecond(fold, matrix, position, SecondPlane(states));
}

void MergeBoth(const Fold& fold, States states, States later, int64_t count) {
  MergeStates<double, Add<double>>(fold, states, later, count);
  MergeStates<double, Add<double>>(fold, SecondPlane(states), SecondPlane(later), count);
}

// The largest number, or -inf.
template <typename T>
struct Peak : Sum<T, T> {
  static constexpr T kIdentity = -std::numeric_limits<T>::infinity();

  using Sum<T, T>::Sum;
  HWY_INLINE Vec<T> Term(const T* x, int64_t) const {
    const Vec<T> term = LoadWidened<T>(x);
    return hn::IfThenElse(hn::IsNaN(term), Splat(kIdentity), term);
  }
  template <typename V>
  static HWY_INLINE V Combine(V a, V b) {
    return hn::Max(a, b);
  }
};

// exp(x - peak), which is 1 where both are the same infinity.
template <typename T>
struct Exponential : Sum<T, T> {
  Exponential(const Fold& fold, const T* peaks)
      : Sum<T, T>(fold), peaks(peaks), stand_in(Splat<T>(fold.skip_nan ? 0 : NAN)) {}
  HWY_INLINE Vec<T> Term(const T* from, int64_t column) const {
    const Vec<T> x = LoadWidened<T>(from);
    const Vec<T> peak = LoadWidened<T>(peaks + column);
    // Anything lower is lost beside the peak's own 1, and would be a slow subnormal.
    const Vec<T> lowest = Splat<T>(sizeof(T) == 4 ? -80 : -700);
    const Vec<T> below = hn::Max(hn::IfThenElseZero(x < peak, x - peak), lowest);
    return hn::IfThenElse(hn::IsNaN(x), stand_in, hn::Exp(Tag<T>(), below));
  }

  const T* peaks;
  Vec<T> stand_in;
};

struct Exponentials {
  double peak = -std::numeric_limits<double>::infinity();
  double sum = 0;
};

Exponentials JoinExponentials(Exponentials a, Exponentials b) {
  if (b.peak > a.peak) std::swap(a, b);
  const bool alike = b.peak == a.peak || b.sum == 0;
  return {a.peak, a.sum + b.sum * (alike ? 1 : std::exp(b.peak - a.peak))};
}

void StoreExponentials(States states, int64_t i, Exponentials state) {
  states.As<double>(0)[i] = state.peak;
  states.As<double>(1)[i] = state.sum;
}

template <typename T>
HWY_NOINLINE std::array<Exponentials, 4> ExponentialStreams(const Fold& fold,
                                                            const Streams& streams) {
  const auto x = RowsOf<Peak<T>>(streams);
  std::array<Exponentials, 4> totals;
  HWY_ALIGN T lanes[4 * kLanes<T>];
  for (int64_t i = streams.begin; i < streams.end; i += kSpan<Peak<T>>) {
    const int64_t end = std::min(i + kSpan<Peak<T>>, streams.end);
    auto peaks = FoldSpans(Peak<T>(fold), x, i, end);
    for (int j = 0; j < 4; ++j) {
      peaks[j] = std::max(peaks[j], totals[j].peak);
      hn::Store(Splat<T>(peaks[j]), Tag<T>(), lanes + j * kLanes<T>);
    }
    const auto sums = FoldSpans(Exponential<T>(fold, lanes), x, i, end);
    for (int j = 0; j < 4; ++j) totals[j] = JoinExponentials(totals[j], {peaks[j], sums[j]});
  }
  return totals;
}

template <typename T>
void ExponentialRows(const Fold& fold, const Matrix& matrix, int64_t, States states) {
  ForRows(
      matrix, sizeof(T),
      [&](const Streams& streams) HWY_ATTR { return ExponentialStreams<T>(fold, streams); },
      JoinExponentials,
      [&](int64_t row, Exponentials state) HWY_ATTR { StoreExponentials(states, row, state); });
}

template <typename T>
void ExponentialColumns(const Fold& fold, const Matrix& matrix, int64_t, States states) {
  ColumnLanes<T> peak_lanes(matrix.length, Peak<T>::kIdentity);
  ColumnLanes<T> sum_lanes(matrix.length, 0);
  const T* peaks = FoldColumnsInto(Peak<T>(fold), matrix, peak_lanes);
  const T* sums = FoldColumnsInto(Exponential<T>(fold, peaks), matrix, sum_lanes);
  Widen(peaks, states.As<double>(0), matrix.length);
  Widen(sums, states.As<double>(1), matrix.length);
}

void MergeExponentials(const Fold&, States states, States later, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    StoreExponentials(states, i,
                      JoinExponentials({states.As<double>(0)[i], states.As<double>(1)[i]},
                                       {later.As<double>(0)[i], later.As<double>(1)[i]}));
  }
}

template <typename T>
Fold FloatFoldAs(DType type, Total total, bool skip_nan) {
  switch (total) {
    case Total::kSum:
      return skip_nan ? FoldOf<Skipping<T, T>>(type) : FoldOf<Sum<T, T>>(type);
    case Total::kAbsoluteSum:
      return FoldOf<Absolute<Skipping<T, T>>>(type);
    case Total::kSquares:  // A float's square always fits a double.
      return skip_nan ? FoldOf<Squared<Skipping<T, double>>>(type)
                      : FoldOf<Squared<Sum<T, double>>>(type);
    case Total::kProduct:
      return FoldOf<Multiplied<Skipping<T, double, 1>>>(type);
    case Total::kSumAndCount:
      return {type,
              {8, 8},
              Both<FoldRows<Skipping<T, T>>, FoldRows<Count<T>>>,
              Both<FoldColumns<Skipping<T, T>>, FoldColumns<Count<T>>>,
              MergeBoth};
    default:
      return {type, {8, 8}, ExponentialRows<T>, ExponentialColumns<T>, MergeExponentials};
  }
}

Fold FloatFoldOn(Total total, DType input, bool precise, bool skip_nan) {
  if (precise) return FloatFoldAs<double>(DType::kFloat64, total, skip_nan);
  if constexpr (kHasFloat16) {
    // Such a square always fits a float.
    if (total == Total::kSquares && input == DType::kFloat16 && !skip_nan) {
      return FoldOf<Squared<Sum<hwy::float16_t, float>>>(input);
    }
  }
  if (total == Total::kSum && !skip_nan) {
    if (input == DType::kBFloat16) return FoldOf<Sum<hwy::bfloat16_t, float>>(input);
    if constexpr (kHasFloat16) {
      if (input == DType::kFloat16) return FoldOf<Sum<hwy::float16_t, float>>(input);
    }
  }
  return FloatFoldAs<float>(DType::kFloat32, total, skip_nan);
}

std::optional<Fold> IntegerFoldOn(Total total, DType input, int result_bytes) {
  using enum DType;
  if (input == kBool) input = kUInt8;
  if (total == Total::kProduct) {
    if (result_bytes > 4) return std::nullopt;
    return input == kUInt8 ? FoldOf<Multiplied<Sum<uint8_t, uint32_t>>>(kUInt8)
                           : FoldOf<Multiplied<Sum<uint32_t, uint32_t>>>(kUInt32);
  }
  if (total == Total::kSquares) {
    if (input == kUInt8) return FoldOf<Squared<Sum<uint8_t, uint32_t>>>(kUInt8);
    if (input != kInt8 && result_bytes > 4) return std::nullopt;
    return FoldOf<Squared<Sum<uint32_t, uint32_t>>>(kUInt32);
  }
  if (total == Total::kAbsoluteSum && IsSigned(input)) {
    return ElementBytes(input) <= 2 ? FoldOf<Absolute<Sum<int16_t, int32_t>>>(kInt16)
                                    : FoldOf<Absolute<Sum<int64_t, int64_t>>>(kInt64);
  }
  switch (input) {
    case kUInt8:
      return FoldOf<Sum<uint8_t, uint16_t>>(input);
    case kInt8:
      return FoldOf<Sum<int8_t, int16_t>>(input);
    case kInt16:
      return FoldOf<Sum<int16_t, int32_t>>(input);
    case kUInt16:
      return FoldOf<Sum<uint16_t, uint32_t>>(input);
    case kInt32:
      return FoldOf<Sum<int32_t, int64_t>>(input);
    default:
      return FoldOf<Sum<uint64_t, uint64_t>>(input == kInt64 ? kInt64 : kUInt64);
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(FloatFoldOn);
HWY_EXPORT(IntegerFoldOn);

Fold FloatFold(Total total, DType input, bool precise, bool skip_nan) {
  Fold fold = HWY_DYNAMIC_DISPATCH(FloatFoldOn)(total, input, precise, skip_nan);
  fold.skip_nan = skip_nan;
  return fold;
}

std::optional<Fold> IntegerFold(Total total, DType input, int result_bytes) {
  return HWY_DYNAMIC_DISPATCH(IntegerFoldOn)(total, input, result_bytes);
}

}  // namespace tensormill::cpu::simd
#endif
