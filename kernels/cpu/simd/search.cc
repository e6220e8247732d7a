// Folds that find where the largest key is. A row is only searched for its largest key, block by
// block, and then the best block is read again. Columns carry their row numbers along.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "kernels/cpu/simd/fold.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/search.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/fold-inl.h"
#include "kernels/cpu/simd/keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <typename Keys>
struct Matching : Keys {
  using Key = typename Keys::Lane;

  explicit Matching(const Fold& fold)
      : Keys(fold),
        low(Splat<Key>(fold.keys.low)),
        high(Splat<Key>(fold.keys.high)),
        inside(Splat<Key>(fold.keys.outside ? Keys::kIdentity : Keys::kTop)) {}

  HWY_INLINE Vec<Key> Term(const Key* from, int64_t) const {
    const Vec<Key> key = Keys::Term(from, 0);
    return inside ^ hn::VecFromMask(Tag<Key>(), hn::Or(key<low, key> high));
  }

  Vec<Key> low;
  Vec<Key> high;
  Vec<Key> inside;
};

// The first or last position in [begin, end) that has `key`; `begin` if the input has changed.
// It may look a little before `begin`, where a tie would have won anyway.
template <typename Op, typename Key>
HWY_INLINE int64_t Find(const Op& op, const Key* x, int64_t begin, int64_t end, Key key,
                        bool last) {
  constexpr int64_t kN = kLanes<Key>;
  const Tag<Key> d;
  const int64_t final_start = std::max<int64_t>(end - kN, 0);
  // One branch for 64 elements, since where the search ends cannot be predicted.
  for (int64_t done = 0; done < end - begin; done += 64) {
    const int64_t first =
        std::max<int64_t>(last ? end - 64 - done : std::min(begin + done, end - 64), 0);
    const int64_t count = std::min<int64_t>(end, 64);
    uint64_t found = 0;
    for (int64_t i = first; i < first + count; i += kN) {
      const int64_t at = std::min(i, final_start);
      found |= MaskBits(d, op.Term(x + at, 0) == Splat(key)) << (at - first);
    }
    found &= ~uint64_t{0} >> (64 - count);
    if (found != 0) return first + (last ? 63 - __builtin_clzll(found) : __builtin_ctzll(found));
  }
  return begin;
}

template <typename Key>
struct Found {
  Key key;
  int64_t position;
};

template <typename Op, typename Key = typename Op::Lane>
HWY_NOINLINE std::array<Found<Key>, 4> SearchStreams(const Op& op, const Streams& streams,
                                                     bool last) {
  constexpr int64_t kBlock = 32 * kLanes<Key>;
  const FourRows<Op> x = RowsOf<Op>(streams);
  std::array<Found<Key>, 4> best;
  best.fill({Op::kIdentity, streams.begin});
  for (int64_t i = streams.begin; i < streams.end; i += kBlock) {
    const auto keys = FoldSpans(op, x, i, std::min(i + kBlock, streams.end));
    bool settled = !last;
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const bool above = keys[j] > best[j].key;
      const bool level = keys[j] == best[j].key;
      const int64_t wins = -static_cast<int64_t>(above | (last & level));
      best[j] = {std::max(best[j].key, keys[j]), (i & wins) | (best[j].position & ~wins)};
      settled &= best[j].key == Op::kTop;
    }
    if (settled) break;
  }
  for (int j = 0; j < 4; ++j) {
    const int64_t block = best[j].position;
    best[j].position =
        streams.offsets[j] +
        Find(op, x[j], block, std::min(block + kBlock, streams.end), best[j].key, last);
  }
  return best;
}

template <typename Op>
void SearchRows(const Fold& fold, const Matrix& matrix, int64_t position, States states) {
  using Key = typename Op::Lane;
  const Op op(fold);
  const bool last = fold.last_tie;
  ForRows(
      matrix, sizeof(Key),
      [&](const Streams& streams) HWY_ATTR { return SearchStreams(op, streams, last); },
      [last](Found<Key> a, Found<Key> b)
          HWY_ATTR { return b.key > a.key || (last && b.key == a.key) ? b : a; },
      [&](int64_t row, Found<Key> found) HWY_ATTR {
        states.As<Key>()[row] = found.key;
        states.As<int64_t>(1)[row] = position + found.position;
      });
}

template <typename Key>
void StoreColumns(const Key* keys, const Key* rows, int64_t count, int64_t first, bool backwards,
                  States states) {
  std::memcpy(states.planes[0], keys, count * sizeof(Key));
  auto* positions = states.As<int64_t>(1);
  const int64_t sign = backwards ? -1 : 0;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    positions[i] = first + ((static_cast<std::make_unsigned_t<Key>>(rows[i]) ^ sign) - sign);
  }
}

// The usual search among float32, for which floats take a third of the instructions that keys do.
// Returns false if it meets a NaN.
template <bool kSmallest>
bool SearchFloatColumns(const Fold& fold, const Matrix& matrix, int64_t position, bool backwards,
                        States states) {
  const Tag<float> d;
  const Tag<int32_t> integers;
  constexpr float kWorst = (kSmallest ? 1 : -1) * std::numeric_limits<float>::infinity();
  ColumnLanes<float> values(matrix.length, kWorst);
  ColumnLanes<int32_t> rows(matrix.length, 0);
  const int64_t last = values.ColumnOf(matrix.length);
  const int64_t length = matrix.length;
  const int64_t ahead_bytes = 4 * matrix.stride_bytes;
  for (int64_t row = 0; row < matrix.rows; row += 4) {
    const float* x[4];
    Vec<int32_t> numbers[4];
    for (int i = 0; i < 4; ++i) {
      const int64_t number = std::min(row + i, matrix.rows - 1);
      x[i] = reinterpret_cast<const float*>(matrix.data + number * matrix.stride_bytes);
      numbers[i] = Splat(static_cast<int32_t>(number));
    }
    // A NaN shows in a sum. Opposite infinities make one too, which only costs time.
    auto met_nan = hn::FirstN(d, 0);
    for (int64_t slot = 0; slot < length; slot += kLanes<float>) {
      const int64_t at = std::min(slot, last);
      Vec<float> best = values.Get(slot);
      Vec<int32_t> where = rows.Get(slot);
      Vec<float> next[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        Prefetch(x[i] + at, ahead_bytes);
        next[i] = hn::LoadU(d, x[i] + at);
        const auto wins = kSmallest ? next[i] < best : next[i] > best;
        where = hn::IfThenElse(hn::RebindMask(integers, wins), numbers[i], where);
        best = kSmallest ? hn::Min(best, next[i]) : hn::Max(best, next[i]);
      }
      met_nan = hn::Or(met_nan, hn::IsNaN((next[0] + next[1]) + (next[2] + next[3])));
      values.Set(slot, best);
      rows.Set(slot, where);
    }
    if (!hn::AllFalse(d, met_nan)) return false;
  }
  StoreColumns(reinterpret_cast<const int32_t*>(values.Close()), rows.Close(), length, position,
               backwards, states);
  MakeKeys(fold.keys, states.planes[0], states.planes[0], length);
  return true;
}

template <typename Op>
void SearchColumns(const Fold& fold, const Matrix& given, int64_t position, States states) {
  using Key = typename Op::Lane;
  const Op op(fold);
  Matrix matrix = given;
  if (fold.last_tie) {  // The first tie, going backwards.
    position += matrix.rows - 1;
    matrix.data += (matrix.rows - 1) * matrix.stride_bytes;
    matrix.stride_bytes = -matrix.stride_bytes;
  }
  const KeyRule& rule = fold.keys;
  // A shorter row is followed by bytes that may be anything.
  if (rule.type == DType::kFloat32 && !rule.absolute && !rule.matches &&
      matrix.length >= kLanes<float> &&
      (rule.smallest ? SearchFloatColumns<true>
                     : SearchFloatColumns<false>)(fold, matrix, position, fold.last_tie, states)) {
    return;
  }
  ColumnLanes<Key> keys(matrix.length, Op::kIdentity);
  ColumnLanes<Key> rows(matrix.length, 0);
  const int64_t last = keys.ColumnOf(matrix.length);

  for (int64_t row = 0; row < matrix.rows; row += 4) {
    // Seeing the last row again changes nothing.
    const Key* x[4];
    Vec<Key> numbers[4];
    for (int i = 0; i < 4; ++i) {
      const int64_t number = std::min(row + i, matrix.rows - 1);
      x[i] = RowOf<Op>(matrix, number);
      numbers[i] = Splat(static_cast<Key>(number));
    }
    for (int64_t slot = 0; slot < matrix.length; slot += kLanes<Key>) {
      const int64_t at = std::min(slot, last);
      Vec<Key> best = keys.Get(slot);
      Vec<Key> where = rows.Get(slot);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        Prefetch(x[i] + at, 4 * matrix.stride_bytes);
        const Vec<Key> key = op.Term(x[i] + at, 0);
        where = hn::IfThenElse(key > best, numbers[i], where);
        best = hn::Max(best, key);
      }
      keys.Set(slot, best);
      rows.Set(slot, where);
    }
  }
  StoreColumns(keys.Close(), rows.Close(), matrix.length, position, fold.last_tie, states);
}

template <typename Key>
void MergeSearches(const Fold& fold, States states, States later, int64_t count) {
  auto* keys = states.As<Key>();
  auto* positions = states.As<int64_t>(1);
  const auto* later_keys = later.As<Key>();
  const auto* later_positions = later.As<int64_t>(1);
  const int64_t on_ties = fold.last_tie ? -1 : 0;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const int64_t taken = later_keys[i] > keys[i] ? -1 : later_keys[i] == keys[i] ? on_ties : 0;
    positions[i] = (later_positions[i] & taken) | (positions[i] & ~taken);
    keys[i] = Larger(keys[i], later_keys[i]);
  }
}

template <typename Op>
Fold SearchOf(DType type) {
  using Key = typename Op::Lane;
  return {type, {sizeof(Key), 8}, SearchRows<Op>, SearchColumns<Op>, MergeSearches<Key>};
}

Fold LargestKeyPositionFoldOn(const KeyRule& rule) {
  return WithKeys<false>(rule, [&]<typename Op>(std::type_identity<Op>) HWY_ATTR {
    return rule.matches ? SearchOf<Matching<Op>>(rule.type) : SearchOf<Op>(rule.type);
  });
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(LargestKeyPositionFoldOn);

Fold LargestKeyPositionFold(const KeyRule& keys, bool last_tie) {
  Fold fold = HWY_DYNAMIC_DISPATCH(LargestKeyPositionFoldOn)(keys);
  fold.has_positions = true;
  fold.last_tie = last_tie;
  fold.keys = keys;
  return fold;
}

}  // namespace tensormill::cpu::simd
#endif
