// Scatter with atomics, one element of an update at a time: for reductions that give the same
// result in any order, and for float sums whose request allows any.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/plans.h"
#include "kernels/gpu/device/ranking.h"
#include "kernels/gpu/device/slots.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// Sets *target to change(*target), unless that changes nothing.
template <typename Word, typename Change>
TM_DEVICE void AtomicChange(Word* target, Change change) {
  Word seen = *static_cast<volatile Word*>(target);
  for (Word wanted = change(seen); wanted != seen; wanted = change(seen)) {
    const Word found = AtomicCompareAndSwap(target, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}

template <typename Word>
TM_DEVICE void AtomicSum(Word* target, Word word, bool is_float) {
  using Real = std::conditional_t<sizeof(Word) == 4, float, double>;
  const auto value = BitCast<Real>(word);
  if (!is_float) {
    AtomicAdd(target, word);
  } else if (std::fabs(value) < 0x1p-100F) {
    // Only with so small a term can it matter that the hardware's sum flushes subnormals.
    AtomicChange(target, [value](Word old) { return BitCast<Word>(BitCast<Real>(old) + value); });
  } else {
    AtomicAdd(reinterpret_cast<Real*>(target), value);
  }
}

// The updates as one sequence of elements.
struct UpdateElements {
  static constexpr int kDepth = 2;
  static constexpr int kBatch = kDepth * kBlockThreads;

  // Calls visit(update, slot, offset in the data, element) for this thread's part of a batch.
  template <typename Word, typename Visit>
  TM_DEVICE void Read(int64_t batch, Visit visit) const {
    const int64_t first = batch * kBatch + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kDepth>(batch, count);
    int64_t update[kDepth];
    int64_t slot[kDepth];
    int64_t offsets[kDepth];
    TM_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      update[i] = valid(i) ? first + i * kBlockThreads : 0;
      const int64_t column = row_length.value() == 1 ? 0 : row_length.Split(update[i]);
      offsets[i] = update[i] * update_stride + column * element_stride;
    }
    Word words[kDepth];
    LoadEach(updates, bytes, offsets, valid, words);
    slots.Read(update, slot);
    TM_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      if (!valid(i) || slot[i] == rows) continue;
      const int64_t column = first + i * kBlockThreads - update[i] * row_length.value();
      visit(update[i], slot[i], slot[i] * row_length.value() + column, words[i]);
    }
  }

  SlotReader slots;
  int64_t rows;  // the slot of an update that is dropped
  const char* updates;
  int bytes;
  int64_t count;
  Divisor row_length;
  int64_t update_stride;
  int64_t element_stride;
};

// Add, min or max, on elements as wide as Word.
template <typename Word>
struct AtomicScatter {
  TM_DEVICE void operator()(int64_t block) const {
    elements.Read<Word>(block, [this](int64_t, int64_t, int64_t offset, Word word) {
      if (adds) return AtomicSum(data + offset, word, is_float);
      const Word key = ranking.Key(word);
      AtomicChange(data + offset, [&](Word old) { return key > ranking.Key(old) ? word : old; });
    });
  }

  UpdateElements elements;
  Word* data;
  bool adds;
  bool is_float;
  Ranking<Word> ranking;
};

template <typename Word>
inline constexpr int kResidentBlocks<AtomicScatter<Word>> = 6;

// Add into data so small that atomics on it would queue up: each block sums in shared memory first.
template <typename Word>
struct HistogramScatter {
  static constexpr int kMaxBins = 16384 / sizeof(Word);

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Word sums[kMaxBins];
    const Word nothing = is_float ? Word{1} << (8 * sizeof(Word) - 1) : 0;  // -0 changes no float
    for (int bin = ThreadIndex(); bin < bins; bin += kBlockThreads) sums[bin] = nothing;
    SyncBlock();
    TM_NO_UNROLL
    for (int64_t batch = block; batch * UpdateElements::kBatch < elements.count; batch += blocks) {
      elements.Read<Word>(batch, [&](int64_t, int64_t, int64_t offset, Word word) {
        AtomicSum(sums + offset, word, is_float);
      });
    }
    SyncBlock();
    for (int bin = ThreadIndex(); bin < bins; bin += kBlockThreads) {
      if (sums[bin] != nothing) AtomicSum(data + bin, sums[bin], is_float);
    }
  }

  UpdateElements elements;
  Word* data;
  bool is_float;
  int bins;
  int64_t blocks;
};

// Replacing takes two passes: the first finds each row's last update, and the second copies it.
struct ClaimRows {
  TM_DEVICE void operator()(int64_t block) const {
    // From the last update down, so that most of the losers see that they are.
    const int64_t update = count - 1 - ItemOfThread(block);
    if (update < 0) return;
    int64_t slot[1];
    slots.Read({update}, slot);
    uint32_t* winner = winners + slot[0];
    if (!crowded || *static_cast<volatile uint32_t*>(winner) < update) {
      AtomicMax(winner, static_cast<uint32_t>(update));
    }
  }

  SlotReader slots;
  int64_t count;
  uint32_t* winners;  // starts as zeros, and has an entry for the updates that are dropped
  bool crowded;
};

struct CopyWinners {
  TM_DEVICE void operator()(int64_t block) const {
    elements.Read<uint64_t>(block, [this](int64_t update, int64_t slot, int64_t at, uint64_t word) {
      if (winners[slot] == update) StoreOne(data, elements.bytes, at, word);
    });
  }

  UpdateElements elements;
  char* data;
  const uint32_t* winners;
};

}  // namespace tensormill::gpu
