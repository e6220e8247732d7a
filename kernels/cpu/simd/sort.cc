#include "kernels/cpu/simd/sort.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "hwy/contrib/sort/vqsort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/sort.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

// Counts, for each value, those that are larger. With few values that beats any sort that branches.
template <typename T>
void SortFew(T* values, int64_t count) {
  const Tag<T> d;
  HWY_ALIGN T given[kFewToSort + 2 * kLanes<T>];
  HWY_ALIGN T ranks[kFewToSort];
  std::copy_n(values, count, given);
  // The last two vectors reach past the values.
  std::fill_n(given + count, 2 * kLanes<T>, T{0});
  for (int64_t first = 0; first < count; first += 2 * kLanes<T>) {
    const Vec<T> low = hn::Load(d, given + first);
    const Vec<T> high = hn::Load(d, given + first + kLanes<T>);
    Vec<T> low_ranks = hn::Zero(d);
    Vec<T> high_ranks = hn::Zero(d);
    for (int64_t i = 0; i < count; ++i) {
      low_ranks -= hn::VecFromMask(d, Splat(given[i]) > low);
      high_ranks -= hn::VecFromMask(d, Splat(given[i]) > high);
    }
    hn::Store(low_ranks, d, ranks + first);
    hn::Store(high_ranks, d, ranks + first + kLanes<T>);
  }
  // Equal values share a rank, and leave the next ones to be filled in.
  std::fill_n(values, count, std::numeric_limits<T>::max());
  for (int64_t i = 0; i < count; ++i) values[ranks[i]] = given[i];
  T least = values[0];
  for (int64_t i = 1; i < count; ++i) values[i] = least = std::min(least, values[i]);
}

void SortFewOn(bool wide, void* values, int64_t count) {
  if (wide) return SortFew(static_cast<int64_t*>(values), count);
  SortFew(static_cast<int32_t*>(values), count);
}

// Highway's portable target cannot sort 128 bits.
bool SortsWideOn() { return HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128; }

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {
namespace {

HWY_EXPORT(SortFewOn);
HWY_EXPORT(SortsWideOn);

const hwy::Sorter& OwnSorter() {
  thread_local const hwy::Sorter sorter;
  return sorter;
}

template <typename T>
void SortWords(T* values, int64_t count) {
  if (count <= kFewToSort) return HWY_DYNAMIC_DISPATCH(SortFewOn)(sizeof(T) == 8, values, count);
  OwnSorter()(values, count, hwy::SortDescending());
}

template <typename T>
int64_t Partition(T* values, int64_t count) {
  if (count < 2) return count;
  constexpr int64_t kMostSamples = 255;
  T samples[kMostSamples];
  const int64_t taken = std::clamp<int64_t>(count / 64, 2, kMostSamples);
  for (int64_t i = 0; i < taken; ++i) samples[i] = values[i * (count / taken)];
  std::nth_element(samples, samples + taken / 2, samples + taken);
  const T least = samples[taken / 2];
  int64_t front = 0;
  for (int64_t i = 0; i < count; ++i) {  // with no branch to mispredict
    const T value = values[i];
    values[i] = values[front];
    values[front] = value;
    front += value >= least ? 1 : 0;
  }
  return front;
}

}  // namespace

void SortDescending(int32_t* values, int64_t count) { SortWords(values, count); }
void SortDescending(int64_t* values, int64_t count) { SortWords(values, count); }

void SortDescending(Int128* values, int64_t count) {
  if (count <= kFewToSort || !HWY_DYNAMIC_DISPATCH(SortsWideOn)()) {
    return std::sort(values, values + count, std::greater<>());
  }
  const auto flip_signs = [=] {
    for (int64_t i = 0; i < count; ++i) values[i] ^= static_cast<Int128>(UInt128{1} << 127);
  };
  flip_signs();
  OwnSorter()(reinterpret_cast<hwy::uint128_t*>(values), count, hwy::SortDescending());
  flip_signs();
}

int64_t PartitionDescending(int64_t* values, int64_t count) { return Partition(values, count); }
int64_t PartitionDescending(Int128* values, int64_t count) { return Partition(values, count); }

}  // namespace tensormill::cpu::simd
#endif
