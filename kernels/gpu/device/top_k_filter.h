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
inline constexpr int kMaxFilterChunks = 1 << 18;  // of a segment, whose length so fits an int

template <typename Input>
struct FilterKernel {
  using Entry = uint64_t;
  static constexpr int kRoom = 8 * kBlockThreads;
  static constexpr int kMaxBatch = 16;

  struct Kept {
    Entry entries[kRoom];
    uint32_t count;
  };

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Kept kept;
    int64_t row = block;
    const int64_t segment = segments.Split(row);
    const int64_t begin = segment * segment_length;
    const int64_t offset = rows.OffsetOf(row, begin);
    const auto size = static_cast<int>(Smaller(segment_length, length - begin));
    const int chunks = (size + kFilterChunk - 1) / kFilterChunk;
    if (ThreadIndex() == 0) kept.count = 0;
    SyncBlock();

    // Chunks that win ties come first, so a later key must be higher than the k-th. Threads wait
    // for each other only after a batch of chunks. If one overflows, its chunks come again singly.
    uint64_t floor = 0;
    uint32_t count = 0;
    int batch = 1;
    int singly_until = 0;
    TM_NO_UNROLL
    for (int done = 0; done < chunks && floor <= UINT32_MAX;) {
      uint32_t keys[kFilterKeys];
      int valid = 0;
      int first = 0;
      int chunk = done;
      TM_NO_UNROLL
      do {
        const int start = (last_tie ? chunks - 1 - chunk : chunk) * kFilterChunk;
        const int items = Smaller(size - start, kFilterChunk);
        first = start + ThreadIndex();
        valid = static_cast<uint32_t>(items + kBlockThreads - 1 - ThreadIndex()) / kBlockThreads;
        rows.ReadKeys(offset, first, kBlockThreads, valid, keys);
        const bool guesses = floor == 0 && items >= kBlockThreads;
        if (guesses) floor = ReachedByEnough(keys, valid);
        Add(keys, valid, static_cast<uint32_t>(floor), begin + first, kept);
        if (guesses) ++floor;
      } while (++chunk < done + batch);
      SyncBlock();
      const uint32_t added = kept.count - count;
      SyncBlock();

      if (count + added <= kRoom) {
        count += added;
      } else if (batch == 1) {
        // As in a row that rises. There is always room for the chunk's best k.
        Entry entries[kFilterKeys];
        TM_UNROLL
        for (int i = 0; i < kFilterKeys; ++i)
          entries[i] = rows.EntryOf(keys[i], begin + first + i * kBlockThreads);
        KeepBest(entries, valid, count, kept);
        count += k;
      } else {
        if (ThreadIndex() == 0) kept.count = count;
        SyncBlock();
        singly_until = chunk;
        batch = 1;
        continue;
      }
      done = chunk;
      if (done < chunks && count > kRoom - kMaxFiltered) {
        floor = Larger<uint64_t>(floor, rows.KeyOf(Prune(count, kept)) + uint64_t{1});
        count = k;
      }
      // As many chunks as would fill two thirds of the room at the latest rate.
      const int fitting = static_cast<int>((kRoom - count) * 2 * batch / (3 * added + 1));
      batch = done < singly_until || floor == 0
                  ? 1
                  : Larger(Smaller(Smaller(fitting, kMaxBatch), chunks - done), 1);
    }

    if (count > kBlockThreads) {
      Prune(count, kept);
      count = k;
    }
    if (ThreadIndex() >= static_cast<int>(count)) return;
    const Entry entry = kept.entries[ThreadIndex()];
    const int rank = RankAmong(kept.entries, static_cast<int>(count), entry);
    if (rank >= static_cast<int>(k)) return;
    if (to.data == nullptr) return rows.Write(row, rank, entry);
    to.data[row * to.length + segment * k + rank] = entry;
  }

  // A key that the best keys of k threads reach. Few others do. Each group of threads gives the
  // keys at a few even steps down its order, and so each such sample vouches for a step of keys.
  TM_DEVICE uint32_t ReachedByEnough(const uint32_t (&keys)[kFilterKeys], int valid) const {
    constexpr int kEach = kGroupLanes / kBlockGroups;
    TM_SHARED uint32_t samples[kGroupLanes];
    TM_SHARED uint32_t reached;
    uint32_t best = 0;
    TM_UNROLL
    for (int i = 0; i < kFilterKeys; ++i) best = Larger(best, i < valid ? keys[i] : 0);
    best = SortInGroup(best);
    const int group = ThreadIndex() / kGroupLanes;
    const uint32_t lane = ThreadIndex() % kGroupLanes;
    const uint32_t step = Smaller<uint32_t>((k - 1) / (kGroupLanes / 2) + 1, kGroupLanes / kEach);
    TM_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (lane + 1 == (i + 1) * step) samples[group * kEach + i] = best;
    }
    SyncBlock();
    if (group == 0) {
      const uint32_t sample = SortInGroup(samples[lane]);
      if (lane * step < k && k <= (lane + 1) * step) reached = sample;
    }
    SyncBlock();
    return reached;
  }

  // Counts the keys that reach `floor`, and keeps them if there is room.
  TM_DEVICE void Add(const uint32_t (&keys)[kFilterKeys], int valid, uint32_t floor,
                     int64_t position, Kept& kept) const {
    uint32_t passing = 0;
    TM_UNROLL
    for (int i = 0; i < kFilterKeys; ++i) {
      if (keys[i] >= floor) passing |= 1U << i;
    }
    passing &= (1U << valid) - 1;
    if (passing == 0) return;
    uint32_t next = AtomicAdd(&kept.count, BitCount(passing));
    TM_NO_UNROLL
    for (; passing != 0 && next < kRoom; passing &= passing - 1) {
      const auto i = static_cast<int>(BitCount(~passing & (passing - 1)));
      kept.entries[next++] = rows.EntryOf(Pick(keys, i), position + i * kBlockThreads);
    }
  }

  // keys[index], without the array leaving the registers.
  template <int kCount>
  TM_DEVICE static uint32_t Pick(const uint32_t (&keys)[kCount], int index) {
    if constexpr (kCount == 1) {
      return keys[0];
    } else {
      uint32_t half[kCount / 2];
      TM_UNROLL
      for (int i = 0; i < kCount / 2; ++i) {
        const uint32_t even = keys[2 * i];
        const uint32_t odd = keys[2 * i + 1];
        half[i] = (index & 1) != 0 ? odd : even;
      }
      return Pick(half, index >> 1);
    }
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
  bool last_tie;
};

}  // namespace tensormill::gpu
