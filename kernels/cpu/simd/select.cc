#include "kernels/cpu/simd/select.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/core/wide_integer.h"
#include "kernels/cpu/simd/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/select.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

void RankColumnsOn(ColumnRanks& ranks, const int32_t* keys, int64_t count, int64_t first_position) {
  const Tag<int32_t> d;
  const int64_t k = ranks.k;
  const int64_t width = ranks.width;
  const int64_t pitch = ranks.pitch();
  for (int64_t step = 0; step < count; ++step) {
    const int64_t row = ranks.last_tie ? count - 1 - step : step;
    const Vec<int32_t> position = Splat(static_cast<int32_t>(first_position + row));
    const int64_t lowest = std::min(ranks.seen, k) * pitch;
    // Until then, too many keys are among the best so far for a branch to pay.
    const bool rarely_ranks = ranks.seen++ >= 2 * kLanes<int32_t> * k;
    for (int64_t column = 0; column < width; column += kLanes<int32_t>) {
      int32_t* best = ranks.best + column;
      int32_t* where = ranks.where + column;
      const Vec<int32_t> key = hn::LoadU(d, keys + row * width + column);
      if (rarely_ranks && hn::AllFalse(d, key > hn::Load(d, best + lowest - pitch))) continue;
      // The key rises from below the last rank, and what it passes moves down.
      Vec<int32_t> lower_key = key;
      Vec<int32_t> lower_position = position;
      for (int64_t at = lowest; at > 0; at -= pitch) {
        const Vec<int32_t> upper_key = hn::Load(d, best + at - pitch);
        const Vec<int32_t> upper_position = hn::Load(d, where + at - pitch);
        const auto passes = key > upper_key;
        hn::Store(hn::Min(upper_key, lower_key), d, best + at);
        hn::Store(hn::IfThenElse(passes, upper_position, lower_position), d, where + at);
        lower_key = hn::Max(upper_key, key);
        lower_position = hn::IfThenElse(passes, position, upper_position);
      }
      hn::Store(lower_key, d, best);
      hn::Store(lower_position, d, where);
    }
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
      below |= MaskBits(d, hn::LoadU(d, keys + first + i) < Splat(floor)) << i;
    }
    if (count - first < 64) below |= ~uint64_t{0} << (count - first);
    marked += __builtin_popcountll(*words++ = ~below);
  }
  return marked;
}

// As Mark, for floats that are not below `floor`, or with `smallest` not above it. NaN is marked.
int64_t MarkFloatsOn(const float* x, int64_t count, float floor, bool smallest, uint64_t* words) {
  const Tag<float> d;
  const Vec<float> sign = Splat(smallest ? -0.0F : 0.0F);
  const Vec<float> bar = hn::Xor(Splat(floor), sign);
  const auto is_below = [&](int64_t i)
                            HWY_ATTR { return hn::Xor(hn::LoadU(d, x + i), sign) < bar; };
  int64_t marked = 0;
  int64_t first = 0;
  for (; first + 64 <= count; first += 64) {
    auto all_below = is_below(first);
#pragma GCC unroll 8
    for (int64_t i = kLanes<float>; i < 64; i += kLanes<float>) {
      if (i % 16 == 0) Prefetch(x + first + i);
      all_below = hn::And(all_below, is_below(first + i));
    }
    Prefetch(x + first);
    *words++ = 0;
    if (hn::AllTrue(d, all_below)) continue;
    uint64_t below = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < 64; i += kLanes<float>) below |= MaskBits(d, is_below(first + i)) << i;
    marked += __builtin_popcountll(words[-1] = ~below);
  }
  if (first < count) *words = ~(~uint64_t{0} << (count - first));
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
HWY_EXPORT(MarkFloatsOn);
HWY_EXPORT(GroupPeaksOn);

}  // namespace

void ColumnRanks::Offer(const int32_t* keys, int64_t count, int64_t first_position) {
  HWY_DYNAMIC_DISPATCH(RankColumnsOn)(*this, keys, count, first_position);
}

int64_t Selector::StorageBytes(bool wide, int64_t k, int64_t length, int64_t block) {
  return (std::min(length, 2 * k + block) * (wide ? 16 : 8) + 63) / 64 * 64;
}

void Selector::Offer(const void* keys, int64_t count, int64_t first_position) {
  if (count_ >= 2 * k_) Sort();
  if (settled_) return;
  if (wide_) return OfferAs(static_cast<const int64_t*>(keys), count, first_position);
  OfferAs(static_cast<const int32_t*>(keys), count, first_position);
}

bool Selector::OfferFloats(const KeyRule& rule, const float* elements, int64_t count,
                           int64_t first_position) {
  if (count_ >= 2 * k_) Sort();
  if (settled_) return true;
  constexpr int32_t kInfinity = 0x7F800000;
  if (wide_ || std::abs(std::max<int64_t>(floor_, INT32_MIN)) > kInfinity) return false;
  // A float's key is its magnitude's bits, with its sign.
  const float size = std::bit_cast<float>(static_cast<int32_t>(std::abs(floor_)));
  uint64_t words[kBlock / 64];
  const float floor = (floor_ < 0) != rule.smallest ? -size : size;
  if (HWY_DYNAMIC_DISPATCH(MarkFloatsOn)(elements, count, floor, rule.smallest, words) >
      4 * k_ + 32)
    return false;
  const uint32_t flips = last_tie_ ? 0 : ~uint32_t{0};
  for (int64_t first = 0; first < count; first += 64) {
    for (uint64_t word = words[first / 64]; word != 0; word &= word - 1) {
      const int64_t i = first + std::countr_zero(word);
      const auto bits = std::bit_cast<int32_t>(elements[i]);
      const int64_t magnitude = bits & INT32_MAX;
      const int64_t key = magnitude > kInfinity         ? rule.nan_key
                          : (bits < 0) != rule.smallest ? -magnitude
                                                        : magnitude;
      if (key < floor_) continue;
      static_cast<int64_t*>(storage_)[count_++] =
          key << 32 | (static_cast<uint32_t>(first_position + i) ^ flips);
    }
  }
  return true;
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

void Selector::ListKeys(int64_t first_rank, int64_t count, int64_t* keys) const {
  for (int64_t i = 0; i < count; ++i) {
    keys[i] = wide_
                  ? static_cast<int64_t>(static_cast<const Int128*>(storage_)[first_rank + i] >> 64)
                  : static_cast<const int64_t*>(storage_)[first_rank + i] >> 32;
  }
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
