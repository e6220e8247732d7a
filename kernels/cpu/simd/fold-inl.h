// The loops that every vector fold is made of. An Op has:
//   In, Lane, State      types of an element, of a vector's lanes, and of a finished state
//   kIdentity            a Lane
//   Term(x, column)      the vector of terms for the elements at x
//   Combine(a, b)        for vectors of any length
//   Join(a, b)           for states
// A lane takes at most kMaxFoldRows terms, in four chains, before it is widened to a State.
#if defined(TENSORMILL_SIMD_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORMILL_SIMD_FOLD_INL_H_
#undef TENSORMILL_SIMD_FOLD_INL_H_
#else
#define TENSORMILL_SIMD_FOLD_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/fold.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {

template <typename Op>
inline constexpr int64_t kSpan = kMaxFoldRows* kLanes<typename Op::Lane>;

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

// Folds elements [begin, end) of a row, at most kSpan of them.
template <typename Op>
HWY_INLINE typename Op::State FoldSpan(const Op& op, const typename Op::In* x, int64_t begin,
                                       int64_t end) {
  using Lane = typename Op::Lane;
  constexpr int64_t kN = kLanes<Lane>;
  const Tag<Lane> d;
  const Vec<Lane> identity = Splat<Lane>(Op::kIdentity);
  Vec<Lane> a = identity, b = identity, c = identity, e = identity;
  int64_t i = begin;
  for (; i + 4 * kN <= end; i += 4 * kN) {
    a = Op::Combine(a, op.Term(x + i, 0));
    b = Op::Combine(b, op.Term(x + i + kN, 0));
    c = Op::Combine(c, op.Term(x + i + 2 * kN, 0));
    e = Op::Combine(e, op.Term(x + i + 3 * kN, 0));
  }
  a = Op::Combine(Op::Combine(a, b), Op::Combine(c, e));
  for (; i < end; i += kN) {
    // The last vector ends with the row, unless the row is shorter than a vector.
    const int64_t at = std::max<int64_t>(std::min(i, end - kN), 0);
    const auto fresh = hn::AndNot(hn::FirstN(d, i - at), hn::FirstN(d, std::min(end - at, kN)));
    a = Op::Combine(a, hn::IfThenElse(fresh, op.Term(x + at, 0), identity));
  }
  return AcrossLanes<Op>(d, a);
}

template <typename Op>
void FoldRows(const Fold& fold, const Matrix& given, int64_t, States states) {
  const Op op(fold);
  const Matrix matrix = given;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    typename Op::State total = Op::kIdentity;
    for (int64_t i = 0; i < matrix.length; i += kSpan<Op>) {
      const int64_t end = std::min(i + kSpan<Op>, matrix.length);
      total = Op::Join(total, FoldSpan(op, RowOf<Op>(matrix, row), i, end));
    }
    states.As<typename Op::State>()[row] = total;
  }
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
  int64_t row = 0;
  for (; row + 4 <= matrix.rows; row += 4) {
    const auto *a = RowOf<Op>(matrix, row), *b = RowOf<Op>(matrix, row + 1);
    const auto *c = RowOf<Op>(matrix, row + 2), *e = RowOf<Op>(matrix, row + 3);
    for (int64_t slot = 0; slot < matrix.length; slot += kN) {
      const int64_t at = std::min(slot, last);
      const auto four = Op::Combine(Op::Combine(op.Term(a + at, at), op.Term(b + at, at)),
                                    Op::Combine(op.Term(c + at, at), op.Term(e + at, at)));
      lanes.Set(slot, Op::Combine(lanes.Get(slot), four));
    }
  }
  for (; row < matrix.rows; ++row) {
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
