#include "kernels/cpu/simd/select.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "hwy/contrib/sort/vqsort.h"
#include "kernels/core/wide_integer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/select.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

void RankColumnsOn(const int32_t* keys, int64_t length, int64_t width, int64_t k, bool last_tie,
                   int32_t* positions) {
  constexpr int64_t kN = kLanes<int32_t>;
  const Tag<int32_t> d;
  // Backwards, since the last vector of each row spills onto the next row's first.
  for (int64_t column = (width - 1) / kN * kN; column >= 0; column -= kN) {
    Vec<int32_t> best[kMaxColumnRanks + 1];
    Vec<int32_t> where[kMaxColumnRanks + 1];
    for (int64_t step = 0; step < length; ++step) {
      const int64_t row = last_tie ? length - 1 - step : step;
      const Vec<int32_t> key = hn::LoadU(d, keys + row * width + column);
      const Vec<int32_t> number = Splat(static_cast<int32_t>(row));
      // The key rises from below the last rank, and what it passes moves down.
      Vec<int32_t> lower_key = key;
      Vec<int32_t> lower_row = number;
      for (int64_t rank = std::min(step, k); rank > 0; --rank) {
        const Vec<int32_t> upper_key = best[rank - 1];
        const Vec<int32_t> upper_row = where[rank - 1];
        const auto passes = key > upper_key;
        best[rank] = hn::Min(upper_key, lower_key);
        where[rank] = hn::IfThenElse(passes, upper_row, lower_row);
        lower_key = hn::Max(upper_key, key);
        lower_row = hn::IfThenElse(passes, number, upper_row);
      }
      best[0] = lower_key;
      where[0] = lower_row;
    }
    for (int64_t rank = 0; rank < k; ++rank)
      hn::StoreU(where[rank], d, positions + rank * width + column);
  }
}

// Sets a bit for each key that is at least `floor`, and returns how many.
template <typename Key>
int64_t Mark(const Key* keys, int64_t count, Key floor, uint64_t* words) {
  const Tag<Key> d;
  int64_t marked = 0;
  for (int64_t first = 0; first < count; first += 64) {
    uint64_t below = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < 64; i += kLanes<Key>) {
      uint64_t bits = 0;
      hn::StoreMaskBits(d, hn::LoadU(d, keys + first + i) < Splat(floor),
                        reinterpret_cast<uint8_t*>(&bits));
      below |= bits << i;
    }
    if (count - first < 64) below |= ~uint64_t{0} << (count - first);
    marked += __builtin_popcountll(*words++ = ~below);
  }
  return marked;
}

// Deals the keys into `groups`, a multiple of 16, and finds the largest of each.
template <typename Key>
void GroupPeaks(const Key* keys, int64_t count, int64_t groups, Key* peaks) {
  const Tag<Key> d;
  for (int64_t group = 0; group < groups; group += kLanes<Key>) {
    Vec<Key> peak = hn::LoadU(d, keys + group);
    for (int64_t i = groups + group; i + kLanes<Key> <= count; i += groups) {
      peak = hn::Max(peak, hn::LoadU(d, keys + i));
    }
    hn::StoreU(peak, d, peaks + group);
  }
}

int64_t MarkOn(bool wide, const void* keys, int64_t count, int64_t floor, uint64_t* words) {
  if (wide) return Mark(static_cast<const int64_t*>(keys), count, floor, words);
  const auto narrow_floor = static_cast<int32_t>(std::max<int64_t>(floor, INT32_MIN));
  return Mark(static_cast<const int32_t*>(keys), count, narrow_floor, words);
}

void GroupPeaksOn(bool wide, const void* keys, int64_t count, int64_t groups, void* peaks) {
  if (wide) {
    GroupPeaks(static_cast<const int64_t*>(keys), count, groups, static_cast<int64_t*>(peaks));
  } else {
    GroupPeaks(static_cast<const int32_t*>(keys), count, groups, static_cast<int32_t*>(peaks));
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {
namespace {

HWY_EXPORT(RankColumnsOn);
HWY_EXPORT(MarkOn);
HWY_EXPORT(GroupPeaksOn);

template <typename T>
void SortDescending(T* values, int64_t count) {
  thread_local const hwy::Sorter sorter;
  sorter(values, count, hwy::SortDescending());
}

// Highway's portable target cannot sort these.
void SortDescending(Int128* values, int64_t count) {
  std::sort(values, values + count, std::greater<>());
}

}  // namespace

void RankColumns(const int32_t* keys, int64_t length, int64_t width, int64_t k, bool last_tie,
                 int32_t* positions) {
  HWY_DYNAMIC_DISPATCH(RankColumnsOn)(keys, length, width, k, last_tie, positions);
}

int64_t Selector::StorageBytes(bool wide, int64_t k, int64_t length) {
  return (std::min(length, 2 * k + kBlock) * (wide ? 16 : 8) + 63) / 64 * 64;
}

void Selector::Offer(const void* keys, int64_t count, int64_t first_position) {
  if (count_ >= 2 * k_) Sort();
  if (settled_) return;
  if (wide_) return OfferAs(static_cast<const int64_t*>(keys), count, first_position);
  OfferAs(static_cast<const int32_t*>(keys), count, first_position);
}

template <typename Key>
void Selector::OfferAs(const Key* keys, int64_t count, int64_t first_position) {
  uint64_t words[kBlock / 64];
  const auto mark = [&] { return HWY_DYNAMIC_DISPATCH(MarkOn)(wide_, keys, count, floor_, words); };
  const int64_t groups = (2 * k_ + 15) / 16 * 16;
  if (2 * groups > count) {
    mark();
  } else if (floor_ == INT64_MIN || mark() > 2 * groups) {
    // Some k keys reach the k-th largest peak, and on average few more.
    alignas(64) Key peaks[kBlock / 2];
    HWY_DYNAMIC_DISPATCH(GroupPeaksOn)(wide_, keys, count, groups, peaks);
    SortDescending(peaks, groups);
    floor_ = std::max<int64_t>(floor_, peaks[k_ - 1]);
    mark();
  }

  const uint64_t flips = last_tie_ ? 0 : ~uint64_t{0};
  int64_t next = count_;
  for (int64_t first = 0; first < count; first += 64) {
    for (uint64_t word = words[first / 64]; word != 0; word &= word - 1) {
      const int64_t i = first + std::countr_zero(word);
      const uint64_t rank = (first_position + i) ^ flips;
      if constexpr (sizeof(Key) == 8) {
        static_cast<Int128*>(storage_)[next++] = static_cast<Int128>(keys[i]) << 64 | rank;
      } else {
        static_cast<int64_t*>(storage_)[next++] =
            int64_t{keys[i]} << 32 | static_cast<uint32_t>(rank);
      }
    }
  }
  count_ = next;
}

void Selector::AddWinners(const void* storage) {
  if (count_ > k_) Sort();
  const int64_t bytes = wide_ ? 16 : 8;
  std::memmove(static_cast<char*>(storage_) + count_ * bytes, storage, k_ * bytes);
  count_ += k_;
}

void Selector::Sort() {
  int64_t last_key = 0;
  if (wide_) {
    auto* candidates = static_cast<Int128*>(storage_);
    SortDescending(candidates, count_);
    last_key = static_cast<int64_t>(candidates[k_ - 1] >> 64);
  } else {
    auto* candidates = static_cast<int64_t*>(storage_);
    SortDescending(candidates, count_);
    last_key = candidates[k_ - 1] >> 32;
  }
  count_ = k_;
  // Keys still to come lose ties.
  settled_ = last_key == (wide_ ? INT64_MAX : INT32_MAX);
  if (!settled_) floor_ = std::max(floor_, last_key + 1);
}

void Selector::ListPositions(int64_t first_rank, int64_t count, int64_t* positions) const {
  const uint64_t flips = last_tie_ ? 0 : ~uint64_t{0};
  for (int64_t i = 0; i < count; ++i) {
    positions[i] =
        wide_
            ? static_cast<uint64_t>(static_cast<const Int128*>(storage_)[first_rank + i]) ^ flips
            : static_cast<uint32_t>(static_cast<const int64_t*>(storage_)[first_rank + i] ^ flips);
  }
}

}  // namespace tensormill::cpu::simd
#endif
