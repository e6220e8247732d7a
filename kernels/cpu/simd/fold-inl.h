// The loops that every vector fold is made of. An Op has:
//   In, Lane, State      types of an element, of a vector's lanes, and of a finished state
//   kIdentity            a Lane
//   Term(x, column)      the vector of terms for the elements at x
//   Combine(a, b)        for vectors of any length
//   Join(a, b)           for states
//
// Four places are read at once, as far apart as the matrix allows. A core then has four of the
// hardware's prefetchers working for it, and reads memory almost twice as fast as with one.
#if defined(TENSORMILL_SIMD_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORMILL_SIMD_FOLD_INL_H_
#undef TENSORMILL_SIMD_FOLD_INL_H_
#else
#define TENSORMILL_SIMD_FOLD_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/simd/fold.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {

// The most of a row that lanes take before they are widened to a State.
template <typename Op>
inline constexpr int64_t kSpan = kMaxFoldRows / 2 * kLanes<typename Op::Lane>;

template <typename Op>
using FourRows = std::array<const typename Op::In*, 4>;
template <typename Op>
using FourStates = std::array<typename Op::State, 4>;

template <typename Op>
HWY_INLINE const typename Op::In* RowOf(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<const typename Op::In*>(matrix.data + row * matrix.stride_bytes);
}

template <typename Op, typename D>
HWY_INLINE typename Op::State AcrossLanes([[maybe_unused]] D d, hn::Vec<D> v) {
  using Lane = typename Op::Lane;
  constexpr size_t kCount = hn::MaxLanes(D());
  if constexpr (kCount == 1) {
    return hn::GetLane(v);
  } else if constexpr (sizeof(Lane) < 4 && sizeof(Lane) < sizeof(typename Op::State)) {
    // Such lanes are too narrow for their sum.
    HWY_ALIGN Lane lanes[kCount];
    hn::Store(v, d, lanes);
    int32_t sum = 0;
    for (const Lane lane : lanes) sum += lane;
    return sum;
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return AcrossLanes<Op>(half, Op::Combine(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
#endif
  }
}

// Folds elements [begin, end) of each row, at most kSpan of them. Row j counts as column j * lanes.
template <typename Op>
HWY_INLINE FourStates<Op> FoldSpans(const Op& op, const FourRows<Op>& x, int64_t begin,
                                    int64_t end) {
  using Lane = typename Op::Lane;
  constexpr int64_t kN = kLanes<Lane>;
  const Tag<Lane> d;
  const Vec<Lane> identity = Splat<Lane>(Op::kIdentity);
  Vec<Lane> lanes[4] = {identity, identity, identity, identity};
  int64_t i = begin;
  for (; i + kN <= end; i += kN) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) lanes[j] = Op::Combine(lanes[j], op.Term(x[j] + i, j * kN));
  }
  if (i < end) {
    // The last vector ends with the row, unless the row is shorter than a vector.
    const int64_t at = std::max<int64_t>(end - kN, 0);
    const auto fresh = hn::AndNot(hn::FirstN(d, i - at), hn::FirstN(d, end - at));
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      lanes[j] = Op::Combine(lanes[j], hn::IfThenElse(fresh, op.Term(x[j] + at, j * kN), identity));
    }
  }
  return {AcrossLanes<Op>(d, lanes[0]), AcrossLanes<Op>(d, lanes[1]), AcrossLanes<Op>(d, lanes[2]),
          AcrossLanes<Op>(d, lanes[3])};
}

// Elements [begin, end) of four rows, or of four pieces of one, that start `offsets` into it.
struct Streams {
  std::array<const char*, 4> data;
  std::array<int64_t, 4> offsets;
  int64_t begin;
  int64_t end;
};

// Gives each row's state to `store(row, state)`. `fold(streams)` returns four states, and
// `join(a, b)` joins two of one row, b being the later.
template <typename FoldFour, typename Join, typename Store>
HWY_INLINE void ForRows(const Matrix matrix, int64_t element_bytes, const FoldFour& fold,
                        const Join& join, const Store& store) {
  const int64_t quarter = matrix.rows / 4;
  const int64_t apart = quarter * matrix.stride_bytes;
  for (int64_t row = 0; row < quarter; ++row) {
    const char* x = matrix.data + row * matrix.stride_bytes;
    const auto states = fold({{x, x + apart, x + 2 * apart, x + 3 * apart}, {}, 0, matrix.length});
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) store(row + j * quarter, states[j]);
  }
  const int64_t piece = matrix.length / (4 * kMaxVectorBytes) * kMaxVectorBytes;
  const int64_t bytes = piece * element_bytes;
  for (int64_t row = 4 * quarter; row < matrix.rows; ++row) {
    const char* x = matrix.data + row * matrix.stride_bytes;
    const auto rest = [&]() HWY_ATTR {
      return fold({{x, x, x, x}, {}, 4 * piece, matrix.length})[0];
    };
    if (piece == 0) {
      store(row, rest());
      continue;
    }
    const auto states = fold(
        {{x, x + bytes, x + 2 * bytes, x + 3 * bytes}, {0, piece, 2 * piece, 3 * piece}, 0, piece});
    const auto state = join(join(states[0], states[1]), join(states[2], states[3]));
    store(row, 4 * piece < matrix.length ? join(state, rest()) : state);
  }
}

template <typename Op>
HWY_INLINE FourRows<Op> RowsOf(const Streams& streams) {
  const auto row = [&](int j) HWY_ATTR {
    return reinterpret_cast<const typename Op::In*>(streams.data[j]);
  };
  return {row(0), row(1), row(2), row(3)};
}

template <typename Op>
HWY_NOINLINE FourStates<Op> FoldStreams(const Op& op, const Streams& streams) {
  FourStates<Op> totals;
  totals.fill(Op::kIdentity);
  for (int64_t i = streams.begin; i < streams.end; i += kSpan<Op>) {
    const auto spans = FoldSpans(op, RowsOf<Op>(streams), i, std::min(i + kSpan<Op>, streams.end));
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) totals[j] = Op::Join(totals[j], spans[j]);
  }
  return totals;
}

template <typename Op>
void FoldRows(const Fold& fold, const Matrix& matrix, int64_t, States states) {
  const Op op(fold);
  auto* totals = states.As<typename Op::State>();
  ForRows(
      matrix, sizeof(typename Op::In),
      [&](const Streams& streams) HWY_ATTR {
        // A call would cost more than a row of two vectors does.
        if (sizeof(typename Op::In) < 8 || matrix.length > 2 * kLanes<typename Op::Lane>)
          return FoldStreams(op, streams);
        return FoldSpans(op, RowsOf<Op>(streams), 0, matrix.length);
      },
      Op::Join, [totals](int64_t row, auto total) HWY_ATTR { totals[row] = total; });
}

// A lane for each column. The last vector of a row overlaps the one before it, and has lanes of its
// own here until Close.
template <typename Lane>
class ColumnLanes {
 public:
  ColumnLanes(int64_t width, Lane initial)
      : width_(width), last_(std::max<int64_t>(width - kLanes<Lane>, 0)) {
    for (int64_t slot = 0; slot < width; slot += kLanes<Lane>) Set(slot, Splat(initial));
  }

  HWY_INLINE int64_t ColumnOf(int64_t slot) const { return std::min(slot, last_); }
  HWY_INLINE Vec<Lane> Get(int64_t slot) const { return hn::Load(Tag<Lane>(), lanes_ + slot); }
  HWY_INLINE void Set(int64_t slot, Vec<Lane> v) { hn::Store(v, Tag<Lane>(), lanes_ + slot); }

  const Lane* Close() {
    hn::StoreU(Get((width_ - 1) / kLanes<Lane> * kLanes<Lane>), Tag<Lane>(), lanes_ + last_);
    return lanes_;
  }

 private:
  const int64_t width_;
  const int64_t last_;
  alignas(64) Lane lanes_[kMaxFoldStates];
};

template <typename Op>
HWY_INLINE const typename Op::Lane* FoldColumnsInto(const Op& op, const Matrix matrix,
                                                    ColumnLanes<typename Op::Lane>& lanes) {
  constexpr int64_t kN = kLanes<typename Op::Lane>;
  const int64_t last = lanes.ColumnOf(matrix.length);
  const int64_t quarter = matrix.rows / 4;
  // The hardware follows long runs better without help. Fetching a line that is in use costs
  // little.
  const int64_t row_bytes = matrix.length * sizeof(typename Op::In);
  const bool long_runs = row_bytes >= 4096 || row_bytes == matrix.stride_bytes;
  const int64_t ahead_bytes = long_runs ? 0 : matrix.stride_bytes;

  for (int64_t row = 0; row < quarter; ++row) {
    const auto *a = RowOf<Op>(matrix, row), *b = RowOf<Op>(matrix, row + quarter);
    const auto *c = RowOf<Op>(matrix, row + 2 * quarter), *e = RowOf<Op>(matrix, row + 3 * quarter);
    for (int64_t slot = 0; slot < matrix.length; slot += kN) {
      const int64_t at = std::min(slot, last);
#pragma GCC unroll 4
      for (const auto* x : {a, b, c, e}) Prefetch(x + at, ahead_bytes);
      const auto four = Op::Combine(Op::Combine(op.Term(a + at, at), op.Term(b + at, at)),
                                    Op::Combine(op.Term(c + at, at), op.Term(e + at, at)));
      lanes.Set(slot, Op::Combine(lanes.Get(slot), four));
    }
  }
  for (int64_t row = 4 * quarter; row < matrix.rows; ++row) {
    for (int64_t slot = 0; slot < matrix.length; slot += kN) {
      const int64_t at = std::min(slot, last);
      lanes.Set(slot, Op::Combine(lanes.Get(slot), op.Term(RowOf<Op>(matrix, row) + at, at)));
    }
  }
  return lanes.Close();
}

template <typename Lane, typename State>
void Widen(const Lane* lanes, State* states, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) states[i] = lanes[i];
}

template <typename Op>
void FoldColumns(const Fold& fold, const Matrix& matrix, int64_t, States states) {
  ColumnLanes<typename Op::Lane> lanes(matrix.length, Op::kIdentity);
  Widen(FoldColumnsInto(Op(fold), matrix, lanes), states.As<typename Op::State>(), matrix.length);
}

template <typename State, State kJoin(State, State)>
void MergeStates(const Fold&, States states, States later, int64_t count) {
  auto* totals = states.As<State>();
  const auto* others = later.As<State>();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) totals[i] = kJoin(totals[i], others[i]);
}

template <typename Op>
Fold FoldOf(DType type) {
  using State = typename Op::State;
  return {type, {sizeof(State), 0}, FoldRows<Op>, FoldColumns<Op>, MergeStates<State, Op::Join>};
}

}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
