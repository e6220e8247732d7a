// TopK for a small k of long rows. A block streams through a segment of a row, and keeps in shared
// memory only what beats a floor that k earlier elements have reached.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/top_k_block.h"
#include "kernels/gpu/device/top_k_rows.h"

namespace tensormill::gpu {

// Rows of entries in the workspace.
template <typename Entry>
struct Survivors {
  Entry* data;  // null for the op's own input or output
  int64_t length;
};

inline constexpr int kMaxFiltered = kBlockThreads;
inline constexpr int kFilterKeys = 16;  // of a thread, in each chunk
inline constexpr int kFilterChunk = kFilterKeys * kBlockThreads;

template <typename Input>
struct FilterKernel {
  using Entry = uint64_t;
  static constexpr int kRoom = 8 * kBlockThreads;

  struct Kept {
    Entry entries[kRoom];
    uint32_t count;
  };

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Kept kept;
    int64_t row = block;
    const int64_t segment = segments.Split(row);
    const int64_t begin = segment * segment_length;
    const int64_t end = Smaller(begin + segment_length, length);
    const int64_t chunks = DivideUp(end - begin, kFilterChunk);
    if (ThreadIndex() == 0) kept.count = 0;
    SyncBlock();

    // Chunks that win ties come first, so a later key must be higher than the k-th.
    uint64_t floor = 0;
    uint32_t count = 0;
    TM_NO_UNROLL
    for (int64_t done = 0; done < chunks && floor <= UINT32_MAX; ++done) {
      const int64_t start = begin + (last_tie ? chunks - 1 - done : done) * kFilterChunk;
      const int valid = ItemsInBlock<kFilterKeys>(0, end - start).count;
      uint32_t keys[kFilterKeys];
      rows.ReadKeys(row, start + ThreadIndex(), kBlockThreads, valid, keys);
      const bool guesses = floor == 0 && end - start >= kBlockThreads;
      if (guesses) floor = ReachedByEnough(keys, valid);
      count = Add(keys, valid, static_cast<uint32_t>(floor), start + ThreadIndex(), count, kept);
      if (guesses) ++floor;
      if (count <= kRoom - kMaxFiltered) continue;
      floor = Larger<uint64_t>(floor, rows.KeyOf(Prune(count, kept)) + uint64_t{1});
      count = k;
    }

    if (count > k) Prune(count, kept);
    count = Smaller(count, k);
    if (ThreadIndex() >= static_cast<int>(count)) kept.entries[ThreadIndex()] = 0;
    SyncBlock();
    SortInBlock(kept.entries, sorted_length);
    const int rank = ThreadIndex();
    if (rank >= static_cast<int>(count)) return;
    if (to.data == nullptr) return rows.Write(row, rank, kept.entries[rank]);
    to.data[row * to.length + segment * k + rank] = kept.entries[rank];
  }

  // A key that the best keys of k threads reach. Few others do.
  TM_DEVICE uint32_t ReachedByEnough(const uint32_t (&keys)[kFilterKeys], int valid) const {
    uint32_t best = 0;
    TM_UNROLL
    for (int i = 0; i < kFilterKeys; ++i) best = Larger(best, i < valid ? keys[i] : 0);
    const Entry distinct[1] = {Entry{best} << kDigitBits | ThreadIndex()};
    return static_cast<uint32_t>(FindThreshold(distinct, 1, rows.key_bits() + kDigitBits, k) >>
                                 kDigitBits);
  }

  // Adds the keys that reach `floor` to the `count` that are kept, and returns how many those are.
  TM_DEVICE uint32_t Add(const uint32_t (&keys)[kFilterKeys], int valid, uint32_t floor,
                         int64_t position, uint32_t count, Kept& kept) const {
    uint32_t passing = 0;
    TM_UNROLL
    for (int i = 0; i < kFilterKeys; ++i) passing |= (keys[i] >= floor ? 1U : 0U) << i;
    passing &= (1U << valid) - 1;
    uint32_t next = passing != 0 ? AtomicAdd(&kept.count, BitCount(passing)) : 0;
    SyncBlock();
    const uint32_t total = kept.count;
    const auto entry = [&](int i) { return rows.EntryOf(keys[i], position + i * kBlockThreads); };
    if (total <= kRoom) {
      if (passing != 0) {
        TM_UNROLL
        for (int i = 0; i < kFilterKeys; ++i) {
          if ((passing >> i & 1) != 0) kept.entries[next++] = entry(i);
        }
      }
      SyncBlock();
      return total;
    }
    // As in a row that rises. There is always room for the chunk's best k.
    Entry entries[kFilterKeys];
    TM_UNROLL
    for (int i = 0; i < kFilterKeys; ++i) entries[i] = entry(i);
    KeepBest(entries, valid, count, kept);
    return count + k;
  }

  // Leaves the best k, and returns an entry that they reach.
  TM_DEVICE Entry Prune(uint32_t count, Kept& kept) const {
    Entry entries[kRoom / kBlockThreads];
    const int valid = ItemsInBlock<kRoom / kBlockThreads>(0, count).count;
    TM_UNROLL
    for (int i = 0; i < kRoom / kBlockThreads; ++i) {
      entries[i] = i < valid ? kept.entries[i * kBlockThreads + ThreadIndex()] : 0;
    }
    return KeepBest(entries, valid, 0, kept);
  }

  template <int kCount>
  TM_DEVICE Entry KeepBest(const Entry (&entries)[kCount], int valid, uint32_t first,
                           Kept& kept) const {
    const Entry threshold = FindThreshold(entries, valid, rows.bits(), k);
    if (ThreadIndex() == 0) kept.count = first;
    SyncBlock();
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < valid && entries[i] >= threshold)
        kept.entries[AtomicAdd(&kept.count, 1U)] = entries[i];
    }
    SyncBlock();
    return threshold;
  }

  TopKRows<Entry, Input> rows;
  Survivors<Entry> to;
  int64_t length;
  Divisor segments;
  int64_t segment_length;
  uint32_t k;
  int sorted_length;  // 0 if order does not matter yet
  bool last_tie;
};

}  // namespace tensormill::gpu
