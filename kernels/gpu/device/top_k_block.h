// Selecting and sorting distinct unsigned numbers with one block. The whole block calls each of
// these.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
static_assert(kDigits == kBlockThreads);

// The sum of `value` over the block's earlier threads. A barrier must come between two calls.
TM_DEVICE uint32_t SumOfEarlier(uint32_t value) {
  TM_SHARED uint32_t of_groups[kBlockGroups];
  uint32_t earlier = 0;
  TM_UNROLL
  for (int mask = 1; mask < kGroupLanes; mask *= 2) {
    const uint32_t other = ShuffleXor(value, mask);
    earlier += (ThreadIndex() & mask) != 0 ? other : 0;
    value += other;
  }
  if (ThreadIndex() % kGroupLanes == 0) of_groups[ThreadIndex() / kGroupLanes] = value;
  SyncBlock();
  TM_UNROLL
  for (int group = 0; group < kBlockGroups; ++group) {
    earlier += group < ThreadIndex() / kGroupLanes ? of_groups[group] : 0;
  }
  return earlier;
}

// The search for a threshold that a given number of entries reach, a digit at a time from the top.
template <typename Entry>
struct Cut {
  TM_DEVICE bool found() const { return wanted == 0; }
  TM_DEVICE int shift() const { return Larger(open_bits - kDigitBits, 0); }

  // Counts the next digit of the entries that agree with the threshold so far, highest digit first.
  template <int kCount>
  TM_DEVICE void Count(const Entry (&entries)[kCount], int valid, uint32_t* counts) const {
    const uint32_t digits = 1U << (open_bits - shift());
    const Entry prefix = threshold >> shift();
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Entry digit = (entries[i] >> shift()) ^ prefix;
      if (i < valid && digit < digits) {
        AtomicAdd(&counts[kDigits - 1 - static_cast<uint32_t>(digit)], 1U);
      }
    }
  }

  // Fixes that digit. Each thread brings the count at its index.
  TM_DEVICE void Advance(uint32_t count) {
    TM_SHARED uint32_t digit;
    TM_SHARED uint32_t still_wanted;
    const uint32_t better = SumOfEarlier(count);
    if (better < wanted && wanted <= better + count) {
      digit = kDigits - 1 - ThreadIndex();
      still_wanted = wanted - better == count ? 0 : wanted - better;
    }
    SyncBlock();
    open_bits = shift();
    threshold |= Entry{digit} << open_bits;
    wanted = still_wanted;
  }

  Entry threshold;
  uint32_t wanted;  // of the entries that agree with it so far; 0 if all are
  int open_bits;
};

// A number that exactly `wanted` of the block's entries reach. They have `bits` bits.
template <typename Entry, int kCount>
TM_DEVICE Entry FindThreshold(const Entry (&entries)[kCount], int valid, int bits,
                              uint32_t wanted) {
  TM_SHARED uint32_t counts[kDigits];
  Cut<Entry> cut{0, wanted, bits};
  counts[ThreadIndex()] = 0;
  SyncBlock();
  TM_NO_UNROLL
  while (!cut.found()) {
    cut.Count(entries, valid, counts);
    SyncBlock();
    const uint32_t count = counts[ThreadIndex()];
    counts[ThreadIndex()] = 0;
    cut.Advance(count);
  }
  return cut.threshold;
}

// How many of `count` entries beat `entry`. For a block's worth, that is quicker than a sort.
template <typename Entry>
TM_DEVICE int RankAmong(const Entry* entries, int count, Entry entry) {
  int rank = 0;
  TM_UNROLL_BY_FOUR
  for (int i = 0; i < count; ++i) rank += entries[i] > entry ? 1 : 0;
  return rank;
}

// Bitonic sort of a value from each thread of a group. The first gets the largest.
TM_DEVICE uint32_t SortInGroup(uint32_t value) {
  const int lane = ThreadIndex() % kGroupLanes;
  TM_UNROLL
  for (int run = 2; run <= kGroupLanes; run *= 2) {
    TM_UNROLL
    for (int distance = run / 2; distance > 0; distance /= 2) {
      // A run's first round mirrors it, so that all runs fall.
      const uint32_t other = ShuffleXor(value, distance == run / 2 ? run - 1 : distance);
      value = (lane & distance) == 0 ? Larger(value, other) : Smaller(value, other);
    }
  }
  return value;
}

// Where SortInBlock leaves each rank. This spreads all its accesses over the banks.
TM_DEVICE int SortedPlace(int rank) { return rank ^ (rank >> 4 & 3) * 5; }

// Bitonic sort, largest first. `count` is a power of two. A thread takes two rounds at a time for
// four entries, which halves the barriers and the traffic.
template <typename Entry>
TM_DEVICE void SortInBlock(Entry* entries, int count) {
  const auto order = [](Entry& a, Entry& b, bool falls) {
    const bool swaps = (a < b) == falls;
    const Entry first = swaps ? b : a;
    b = swaps ? a : b;
    a = first;
  };
  TM_NO_UNROLL
  for (int run = 2; run <= count; run *= 2) {
    int near = run / 4;
    TM_NO_UNROLL
    for (; near > 0; near /= 4) {
      TM_NO_UNROLL
      for (int four = ThreadIndex(); four < count / 4; four += kBlockThreads) {
        const int low = 4 * four - 3 * (four & (near - 1));
        Entry own[4];
        TM_UNROLL
        for (int i = 0; i < 4; ++i) own[i] = entries[SortedPlace(low + i * near)];
        const bool falls = (low & run) == 0;
        order(own[0], own[2], falls);
        order(own[1], own[3], falls);
        order(own[0], own[1], falls);
        order(own[2], own[3], falls);
        TM_UNROLL
        for (int i = 0; i < 4; ++i) entries[SortedPlace(low + i * near)] = own[i];
      }
      SyncBlock();
    }
    // An odd number of rounds leaves the last.
    if ((run & 0x2AAAAAAA) == 0) continue;
    TM_NO_UNROLL
    for (int low = 2 * ThreadIndex(); low < count; low += 2 * kBlockThreads) {
      order(entries[SortedPlace(low)], entries[SortedPlace(low + 1)], (low & run) == 0);
    }
    SyncBlock();
  }
}

}  // namespace tensormill::gpu
