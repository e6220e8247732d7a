#include "kernels/cpu/simd/softmax.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/softmax.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

// A lane adds up no more terms than this before they move into a double.
constexpr int64_t kTermsPerLane = 32;

template <typename T>
constexpr T kMinusInfinity = -std::numeric_limits<T>::infinity();

template <typename T>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  static constexpr float kLowest = -104;  // whose exponential rounds to 0
  static constexpr float kRounder = 0x1.8p23F + 127 + 32;
  static constexpr double kScale = 0x1p32;
  // Highest power first. It is a minimax fit within ±ln(2)/2, with a relative error of 1e-7.
  static constexpr float kSeries[] = {0.00829022937F, 0.0418983921F, 0.166676402F,
                                      0.499991447F,   0.999999702F,  1};
};

template <>
struct ExpConstants<double> {
  static constexpr double kLowest = -745.2;
  static constexpr double kRounder = 0x1.8p52 + 1023 + 64;
  static constexpr double kScale = 0x1p64;
  // Taylor's series.
  static constexpr double kSeries[] = {1.0 / 479001600,
                                       1.0 / 39916800,
                                       1.0 / 3628800,
                                       1.0 / 362880,
                                       1.0 / 40320,
                                       1.0 / 5040,
                                       1.0 / 720,
                                       1.0 / 120,
                                       1.0 / 24,
                                       1.0 / 6,
                                       1.0 / 2,
                                       1,
                                       1};
};

// Long chains of dependent instructions run at full speed only if a few are interleaved.
constexpr int kChains = 4;

// exp(x) × kScale, for x ≤ 0 or NaN. It is 2^n × exp(r), where x = n ln(2) + r. Adding kRounder
// leaves n, as a biased exponent, in the low bits. ln(2) is taken in one part, since that costs
// less accuracy than x lost when the peak was subtracted.
template <typename T, int kCount>
HWY_INLINE void ScaledExps(const Vec<T> (&x)[kCount], Vec<T> (&exps)[kCount]) {
  using Constants = ExpConstants<T>;
  constexpr size_t kTerms = std::size(Constants::kSeries);
  const Vec<T> rounder = Splat(Constants::kRounder);
  Vec<T> r[kCount];
  Vec<T> powers[kCount];
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    const Vec<T> rounded = hn::MulAdd(x[i], Splat<T>(1.4426950408889634), rounder);
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), rounded);
    const auto vanishes = x[i] < Splat(Constants::kLowest);
    r[i] = hn::IfThenZeroElse(vanishes,
                              hn::MulAdd(rounded - rounder, Splat<T>(-0.6931471805599453), x[i]));
    powers[i] = hn::IfThenZeroElse(
        vanishes, hn::BitCast(Tag<T>(), hn::ShiftLeft<std::numeric_limits<T>::digits - 1>(bits)));
    exps[i] = Splat(Constants::kSeries[0]);
  }
#pragma GCC unroll 16
  for (size_t term = 1; term < kTerms; ++term) {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      exps[i] = hn::MulAdd(exps[i], r[i], Splat(Constants::kSeries[term]));
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) exps[i] = exps[i] * powers[i];
}

// Adds the terms of kCount vectors that are `step` elements apart, and outside the log form stores
// them likewise.
template <typename T, bool kLog, int kCount = 1>
HWY_INLINE void AddTerms(const T* x, int64_t step, Vec<T> peak, Vec<T>& sum, Vec<T>& ties,
                         T* exps) {
  Vec<T> below[kCount];
  Vec<T> terms[kCount];
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    below[i] = hn::LoadU(Tag<T>(), x + i * step) - peak;
    if constexpr (kLog) {
      const auto is_tie = below[i] == Splat<T>(0);
      ties = ties + hn::IfThenElseZero(is_tie, Splat<T>(1));
      below[i] = hn::IfThenElse(is_tie, Splat(kMinusInfinity<T>), below[i]);
    }
  }
  ScaledExps<T>(below, terms);
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    sum = sum + terms[i];
    if constexpr (!kLog) hn::StoreU(terms[i], Tag<T>(), exps + i * step);
  }
}

// What the log form's sum of exp(x - peak) has above 1.
template <typename T>
HWY_INLINE double Excess(double sum, double ties) {
  return sum * (1 / ExpConstants<T>::kScale) + (ties - 1);
}

template <typename Visit>
HWY_INLINE void WithFloat(DType type, const Visit& visit) {
  type == DType::kFloat32 ? visit(float{}) : visit(double{});
}

template <typename T>
T PeakOf(const T* x, int64_t count) {
  constexpr int64_t kStep = 4 * kLanes<T>;
  const Tag<T> d;
  Vec<T> even = Splat(kMinusInfinity<T>);
  Vec<T> odd = even;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    even = hn::Max(even, hn::Max(hn::LoadU(d, x + i), hn::LoadU(d, x + i + kLanes<T>)));
    odd = hn::Max(
        odd, hn::Max(hn::LoadU(d, x + i + 2 * kLanes<T>), hn::LoadU(d, x + i + 3 * kLanes<T>)));
  }
  for (; i < count && count >= kLanes<T>; i += kLanes<T>) {
    even = hn::Max(even, hn::LoadU(d, x + std::min(i, count - kLanes<T>)));
  }
  T peak = hn::GetLane(hn::MaxOfLanes(d, hn::Max(even, odd)));
  for (; i < count; ++i) peak = std::max(peak, x[i]);
  return peak;
}

template <typename T, bool kLog>
void AddRowExps(const T* x, int64_t count, RowTotals& totals, T* exps, const void* upcoming) {
  const Tag<T> d;
  const Vec<T> peak = Splat(static_cast<T>(totals.peak));
  const int64_t whole = count / kLanes<T> * kLanes<T>;
  // The last vector ends with the row, if that is long enough. It is read before `exps` changes it.
  const int64_t last_at = std::max<int64_t>(count - kLanes<T>, 0);
  alignas(64) T last[kLanes<T>];
  if (whole > 0) {
    hn::Store(hn::LoadU(d, x + last_at), d, last);
  } else {
    std::fill(std::copy_n(x, count, last), last + kLanes<T>, kMinusInfinity<T>);
  }
  for (int64_t first = 0; first < count; first += kTermsPerLane * kLanes<T>) {
    const int64_t end = first + kTermsPerLane * kLanes<T>;
    Vec<T> sum = hn::Zero(d);
    Vec<T> ties = hn::Zero(d);
    const int64_t stop = std::min(end, whole);
    int64_t i = first;
    for (; i + kChains * kLanes<T> <= stop; i += kChains * kLanes<T>) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < kChains * kLanes<T> * int64_t{sizeof(T)}; at += kLineBytes) {
        Prefetch(upcoming, i * int64_t{sizeof(T)} + at);
        if constexpr (!kLog) Prefetch(exps + i, kPrefetchBytes + at);
      }
      AddTerms<T, kLog, kChains>(x + i, kLanes<T>, peak, sum, ties, exps + i);
    }
    for (; i < stop; i += kLanes<T>) AddTerms<T, kLog>(x + i, 0, peak, sum, ties, exps + i);
    if (i < std::min(end, count)) {
      Vec<T> terms = hn::Zero(d);
      Vec<T> tied = hn::Zero(d);
      AddTerms<T, kLog>(last, 0, peak, terms, tied, exps + last_at);
      const auto counted = hn::FirstN(d, whole - last_at);
      sum = sum + hn::IfThenZeroElse(counted, terms);
      ties = ties + hn::IfThenZeroElse(counted, tied);
    }
    totals.sum += hn::GetLane(hn::SumOfLanes(d, sum));
    if constexpr (kLog) totals.ties += hn::GetLane(hn::SumOfLanes(d, ties));
  }
}

void RaisePeakOn(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals) {
  WithFloat(form.type, [&](auto zero) HWY_ATTR {
    const double peak = PeakOf(static_cast<const decltype(zero)*>(x), count);
    totals.peak = std::max(totals.peak, peak);
  });
}

void AddExpsOn(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals, void* exps,
               const void* upcoming) {
  WithFloat(form.type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    const auto add = form.log ? AddRowExps<T, true> : AddRowExps<T, false>;
    add(static_cast<const T*>(x), count, totals, static_cast<T*>(exps), upcoming);
  });
}

template <typename T>
void NormalizeRow(bool log, const T* values, int64_t count, const RowTotals& totals, T* results) {
  if (log) {
    const auto peak = static_cast<T>(totals.peak);
    const auto norm = static_cast<T>(std::log1p(Excess<T>(totals.sum, totals.ties)));
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) results[i] = values[i] - peak - norm;
  } else {
    const auto norm = static_cast<T>(1 / totals.sum);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) results[i] = values[i] * norm;
  }
}

void NormalizeOn(SoftmaxForm form, const void* values, int64_t count, const RowTotals& totals,
                 void* results) {
  WithFloat(form.type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    NormalizeRow(form.log, static_cast<const T*>(values), count, totals, static_cast<T*>(results));
  });
}

// Each pass takes a few short rows in turn, so that one's last steps overlap the next one's first.
template <typename T>
void WholeRows(bool log, const T* x, int64_t stride, int64_t rows, int64_t length, T* out) {
  constexpr int64_t kMostRows = 8;
  const int64_t most = std::clamp<int64_t>(1024 / length, 1, kMostRows);
  for (int64_t first = 0; first < rows; first += most) {
    const int64_t count = std::min(most, rows - first);
    const T* from = x + first * stride;
    T* to = out + first * length;
    RowTotals totals[kMostRows];
    for (int64_t i = 0; i < count; ++i) totals[i] = {.peak = PeakOf(from + i * stride, length)};
    for (int64_t i = 0; i < count; ++i) {
      const T* next = x + std::min(first + count + i, rows - 1) * stride;
      const auto add = log ? AddRowExps<T, true> : AddRowExps<T, false>;
      add(from + i * stride, length, totals[i], to + i * length, next);
    }
    for (int64_t i = 0; i < count; ++i) {
      NormalizeRow(log, log ? from + i * stride : to + i * length, length, totals[i],
                   to + i * length);
    }
  }
}

void SoftmaxRowsOn(SoftmaxForm form, const void* x, int64_t stride, int64_t rows, int64_t length,
                   void* out) {
  WithFloat(form.type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    WholeRows(form.log, static_cast<const T*>(x), stride, rows, length, static_cast<T*>(out));
  });
}

template <typename T>
struct Columns {
  void RaisePeaks() const {
    for (int64_t column = 0; column < width; column += kLanes<T>) {
      Vec<T> peak = hn::LoadU(d, peaks + column);
      for (int64_t row = 0; row < height; ++row) {
        peak = hn::Max(peak, hn::LoadU(d, tile + row * width + column));
      }
      hn::StoreU(peak, d, peaks + column);
    }
  }

  template <bool kLog>
  void AddExps() const {
    const Columns own = *this;  // which no store can change
    alignas(64) T run_sums[ColumnSoftmax::kMaxWidth];
    alignas(64) T run_ties[ColumnSoftmax::kMaxWidth];
    for (int64_t first = 0; first < own.height; first += kTermsPerLane) {
      const int64_t end = std::min(own.height, first + kTermsPerLane);
      for (int64_t column = 0; column < own.width; column += kLanes<T>) {
        const Vec<T> peak = hn::LoadU(d, own.peaks + column);
        Vec<T> sum = hn::Zero(d);
        Vec<T> tied = hn::Zero(d);
        T* x = own.tile + first * own.width + column;
        int64_t row = first;
        for (; row + kChains <= end; row += kChains, x += kChains * own.width) {
          AddTerms<T, kLog, kChains>(x, own.width, peak, sum, tied, x);
        }
        for (; row < end; ++row, x += own.width) AddTerms<T, kLog>(x, 0, peak, sum, tied, x);
        hn::StoreU(sum, d, run_sums + column);
        hn::StoreU(tied, d, run_ties + column);
      }
#pragma omp simd
      for (int64_t column = 0; column < own.width; ++column) {
        own.sums[column] += run_sums[column];
        if constexpr (kLog) own.ties[column] += run_ties[column];
      }
    }
  }

  void EndSums(bool log) const {
    if (!log) {
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) norms[i] = 1 / static_cast<T>(sums[i]);
      return;
    }
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) norms[i] = static_cast<T>(Excess<T>(sums[i], ties[i]));
    for (int64_t i = 0; i < width; i += kLanes<T>) {
      const Vec<T> excess = hn::LoadU(d, norms + i);
      hn::StoreU(hn::IfThenElse(hn::IsNaN(excess), excess, hn::Log1p(d, excess)), d, norms + i);
    }
  }

  void Normalize(bool log) const {
    for (T* row = tile; row != tile + height * width; row += width) {
      if (log) {  // NOLINT(bugprone-branch-clone): it does not see into OpenMP loops
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) row[i] = row[i] - peaks[i] - norms[i];
      } else {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) row[i] *= norms[i];
      }
    }
  }

  static constexpr Tag<T> d{};

  T* tile;
  int64_t height;
  int64_t width;
  T* peaks;
  T* norms;
  double* sums;
  double* ties;
};

void RunColumnsOn(SoftmaxForm form, ColumnSoftmax::Pass pass, void* tile, int64_t height,
                  int64_t width, ColumnSoftmax::Totals& totals) {
  WithFloat(form.type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    const Columns<T> columns = {.tile = static_cast<T*>(tile),
                                .height = height,
                                .width = width,
                                .peaks = reinterpret_cast<T*>(totals.peaks),
                                .norms = reinterpret_cast<T*>(totals.norms),
                                .sums = totals.sums,
                                .ties = totals.ties};
    switch (pass) {
      case ColumnSoftmax::Pass::kRaisePeaks:
        return columns.RaisePeaks();
      case ColumnSoftmax::Pass::kAddExps:
        return form.log ? columns.template AddExps<true>() : columns.template AddExps<false>();
      case ColumnSoftmax::Pass::kEndSums:
        return columns.EndSums(form.log);
      case ColumnSoftmax::Pass::kNormalize:
        return columns.Normalize(form.log);
    }
  });
}

void StartColumnsOn(DType type, int64_t width, ColumnSoftmax::Totals& totals) {
  WithFloat(type, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    for (int64_t i = 0; i < width; i += kLanes<T>) {
      hn::StoreU(Splat(kMinusInfinity<T>), Tag<T>(), reinterpret_cast<T*>(totals.peaks) + i);
    }
  });
  std::fill_n(totals.sums, width, 0.0);
  std::fill_n(totals.ties, width, 0.0);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(RaisePeakOn);
HWY_EXPORT(AddExpsOn);
HWY_EXPORT(NormalizeOn);
HWY_EXPORT(SoftmaxRowsOn);
HWY_EXPORT(StartColumnsOn);
HWY_EXPORT(RunColumnsOn);

void RaisePeak(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals) {
  HWY_DYNAMIC_DISPATCH(RaisePeakOn)(form, x, count, totals);
}

void AddExps(SoftmaxForm form, const void* x, int64_t count, RowTotals& totals, void* exps,
             const void* upcoming) {
  HWY_DYNAMIC_DISPATCH(AddExpsOn)(form, x, count, totals, exps, upcoming);
}

void Normalize(SoftmaxForm form, const void* values, int64_t count, const RowTotals& totals,
               void* results) {
  HWY_DYNAMIC_DISPATCH(NormalizeOn)(form, values, count, totals, results);
}

void SoftmaxRows(SoftmaxForm form, const void* x, int64_t stride, int64_t rows, int64_t length,
                 void* out) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRowsOn)(form, x, stride, rows, length, out);
}

ColumnSoftmax::ColumnSoftmax(SoftmaxForm form, int64_t width) : form_(form), width_(width) {
  HWY_DYNAMIC_DISPATCH(StartColumnsOn)(form.type, width, totals_);
}

void ColumnSoftmax::Run(Pass pass, void* tile, int64_t height) {
  HWY_DYNAMIC_DISPATCH(RunColumnsOn)(form_, pass, tile, height, width_, totals_);
}

}  // namespace tensormill::cpu::simd
#endif
