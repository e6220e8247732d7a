// TopK, in one of three ways.
// - A short row lies in the registers of a few threads, which take out its best entry k times.
// - A longer row is cut into segments, and a block selects the best k of each by their leading
//   digits. The survivors form a shorter row, until one block holds them all and sorts its k.
// - If k is too large for that to shorten the row, segments are sorted whole and merged in pairs.
#include <algorithm>
#include <utility>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/top_k_rows.h"

namespace tensormill::gpu {
namespace {

template <typename Entry>
constexpr int kThreadEntries = 128 / sizeof(Entry);
// The most that a block sorts.
template <typename Entry>
constexpr int kSortedEntries = kThreadEntries<Entry>* kBlockThreads / 2;

template <typename Entry>
struct ExtractKernel {
  static constexpr int kEntries = kThreadEntries<Entry>;

  TM_DEVICE void operator()(int64_t block) const {
    const int team = 1 << team_bits;
    const int member = ThreadIndex() & (team - 1);
    const int64_t row = ItemOfThread(block) >> team_bits;
    Entry entries[kEntries];
    const int valid = row < row_count ? (length - member + team - 1) >> team_bits : 0;
    rows.Read(row < row_count ? row : 0, member, team, valid, entries);
    Entry best = 0;
    Entry mine = 0;
    TM_NO_UNROLL
    for (int rank = 0; rank < k; ++rank) {
      const Entry ceiling = best - 1;
      best = 0;
      TM_UNROLL
      for (int i = 0; i < kEntries; ++i) {
        best = entries[i] <= ceiling && entries[i] > best ? entries[i] : best;
      }
      TM_NO_UNROLL
      for (int mask = 1; mask < team; mask *= 2) best = Larger(best, Exchange(best, mask));
      // Each member keeps one result, so that they write together.
      const int turn = rank & (team - 1);
      if (turn == member) mine = best;
      if ((turn == team - 1 || rank == k - 1) && member <= turn && row < row_count) {
        rows.Write(row, rank - turn + member, mine);
      }
    }
  }

  TopKRows<Entry> rows;
  int64_t row_count;
  int length;
  int k;
  int team_bits;
};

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

// A number that exactly `wanted` of the block's entries reach, found a byte at a time from the top.
template <typename Entry, int kCount>
TM_DEVICE Entry FindThreshold(const Entry (&entries)[kCount], int valid, int bits,
                              uint32_t wanted) {
  static_assert(kBlockThreads == 256);
  TM_SHARED uint32_t counts[kBlockThreads];
  TM_SHARED uint32_t chosen_digit;
  TM_SHARED uint32_t still_wanted;
  Entry threshold = 0;
  counts[ThreadIndex()] = 0;
  SyncBlock();
  TM_NO_UNROLL
  for (;;) {
    const int shift = Larger(bits - 8, 0);
    const uint32_t digits = 1U << (bits - shift);
    const Entry prefix = threshold >> shift;
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Entry digit = (entries[i] >> shift) ^ prefix;
      if (i < valid && digit < digits) AtomicAdd(&counts[0xFF - static_cast<uint32_t>(digit)], 1U);
    }
    SyncBlock();
    const uint32_t count = counts[ThreadIndex()];
    counts[ThreadIndex()] = 0;
    const uint32_t better = SumOfEarlier(count);
    if (better < wanted && wanted <= better + count) {
      chosen_digit = 0xFF - ThreadIndex();
      still_wanted = wanted - better == count ? 0 : wanted - better;
    }
    SyncBlock();
    threshold = (prefix | chosen_digit) << shift;
    wanted = still_wanted;
    if (wanted == 0) return threshold;
    bits = shift;
  }
}

// Bitonic sort, largest first. `count` is a power of two.
template <typename Entry>
TM_DEVICE void SortInBlock(Entry* entries, int count) {
  TM_NO_UNROLL
  for (int run = 2; run <= count; run *= 2) {
    TM_NO_UNROLL
    for (int distance = run / 2; distance > 0; distance /= 2) {
      TM_NO_UNROLL
      for (int pair = ThreadIndex(); pair < count / 2; pair += kBlockThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Entry a = entries[low];
        const Entry b = entries[low + distance];
        if ((a < b) == ((low & run) == 0)) {
          entries[low] = b;
          entries[low + distance] = a;
        }
      }
      SyncBlock();
    }
  }
}

// Rows of entries in the workspace.
template <typename Entry>
struct Survivors {
  Entry* data;  // null for the op's own input or output
  int64_t length;
};

template <typename Entry>
struct SelectKernel {
  static constexpr int kEntries = kThreadEntries<Entry>;

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Entry kept[kSortedEntries<Entry>];
    TM_SHARED uint32_t kept_count;
    int64_t row = block;
    const int64_t segment = segments.Split(row);
    const int64_t first = segment * segment_length;
    const auto count = static_cast<int>(Smaller<int64_t>(from.length - first, segment_length));
    const int valid = (count - ThreadIndex() + kBlockThreads - 1) / kBlockThreads;
    Entry entries[kEntries];
    if (from.data == nullptr) {
      rows.Read(row, first + ThreadIndex(), kBlockThreads, valid, entries);
    } else {
      const Entry* source = from.data + row * from.length + first + ThreadIndex();
      TM_UNROLL
      for (int i = 0; i < kEntries; ++i) entries[i] = i < valid ? source[i * kBlockThreads] : 0;
    }

    if (ThreadIndex() == 0) kept_count = 0;
    for (int i = ThreadIndex(); i < sorted_length; i += kBlockThreads) kept[i] = 0;
    SyncBlock();
    const Entry threshold = count > keep ? FindThreshold(entries, valid, rows.bits(), keep) : 0;
    TM_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      if (i < valid && entries[i] >= threshold) kept[AtomicAdd(&kept_count, 1U)] = entries[i];
    }
    SyncBlock();
    SortInBlock(kept, sorted_length);
    TM_NO_UNROLL
    for (int rank = ThreadIndex(); rank < Smaller(count, keep); rank += kBlockThreads) {
      if (to.data == nullptr) {
        rows.Write(row, rank, kept[rank]);
      } else {
        to.data[row * to.length + segment * keep + rank] = kept[rank];
      }
    }
  }

  TopKRows<Entry> rows;
  Survivors<Entry> from;
  Survivors<Entry> to;
  Divisor segments;
  int segment_length;
  int keep;
  int sorted_length;  // 0 if order does not matter yet
};

// Merges sorted runs in pairs: an entry's new rank is its old one plus the number that beat it in
// the other run. Ranks of k and more are dropped.
template <typename Entry>
struct MergeKernel {
  TM_DEVICE void operator()(int64_t block) const {
    int64_t row = ItemOfThread(block);
    const int64_t place = from_length.Split(row);
    if (row >= row_count) return;
    int64_t run = place;
    const int64_t rank = run_length.Split(run);
    const Entry* entries = from + row * from_length.value();
    const Entry entry = entries[place];
    const int64_t other = (run ^ 1) * run_length.value();
    int64_t low = 0;
    int64_t high = Smaller(Smaller(from_length.value() - other, run_length.value()), k - rank);
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      const bool beats = entries[other + middle] > entry;
      low = beats ? middle + 1 : low;
      high = beats ? high : middle;
    }
    if (rank + low >= k) return;
    if (to.data == nullptr) return rows.Write(row, rank + low, entry);
    to.data[row * to.length + run / 2 * Smaller(2 * run_length.value(), k) + rank + low] = entry;
  }

  TopKRows<Entry> rows;
  int64_t row_count;
  int64_t k;
  const Entry* from;
  Divisor from_length;
  Divisor run_length;
  Survivors<Entry> to;
};

template <typename Entry>
class TopKLaunch {
 public:
  TopKLaunch(const TopKPlan& plan, const KernelArgs& args, Launcher& launcher)
      : plan_(plan), rows_(plan, args), row_count_(plan.rows.Count()), launcher_(launcher) {}

  const char* Run() {
    constexpr int kMaxExtracted = 32;  // or a whole row that is about as cheap
    const int64_t team = PowerOfTwoAtLeast(DivideUp(plan_.length, kThreadEntries<Entry>));
    if (team <= kGroupLanes && team * plan_.k <= kGroupLanes * kMaxExtracted) {
      LaunchBlocks(launcher_, DivideUp(row_count_ * team, kBlockThreads),
                   ExtractKernel<Entry>{rows_, row_count_, static_cast<int>(plan_.length),
                                        static_cast<int>(plan_.k), BitsFor(team)});
      return "gpu.top_k.extract";
    }
    Survivors<Entry> survivors{nullptr, plan_.length};
    if (plan_.k <= kSortedEntries<Entry>) {
      do {
        survivors = Select(survivors, 2 * kSortedEntries<Entry>, plan_.k, false);
      } while (survivors.data != nullptr);
      return "gpu.top_k.select";
    }
    survivors = Select(survivors, kSortedEntries<Entry>, kSortedEntries<Entry>, true);
    for (int64_t run = kSortedEntries<Entry>; survivors.data != nullptr;
         run = std::min(2 * run, plan_.k)) {
      const Survivors<Entry> merged = Shorten(survivors, 2 * run, std::min(2 * run, plan_.k));
      LaunchBlocks(launcher_, DivideUp(row_count_ * survivors.length, kBlockThreads),
                   MergeKernel<Entry>{rows_, row_count_, plan_.k, survivors.data,
                                      Divisor(survivors.length), Divisor(run), merged});
      survivors = merged;
    }
    return "gpu.top_k.merge";
  }

 private:
  // Room for what is left once each `group` entries have become `keep`; none after the last round.
  Survivors<Entry> Shorten(const Survivors<Entry>& from, int64_t group, int64_t keep) {
    if (from.length <= group) return {nullptr, plan_.k};
    const int64_t length = from.length / group * keep + std::min(from.length % group, keep);
    // Rows never grow, so two arrays serve every round.
    std::swap(arrays_[0], arrays_[1]);
    if (arrays_[0] == nullptr) arrays_[0] = launcher_.Take<Entry>(row_count_ * length);
    return {arrays_[0], length};
  }

  Survivors<Entry> Select(const Survivors<Entry>& from, int segment_length, int64_t keep,
                          bool sorts) {
    const Survivors<Entry> to = Shorten(from, segment_length, keep);
    const int64_t segments = DivideUp(from.length, segment_length);
    const int64_t sorted_length = sorts || to.data == nullptr ? PowerOfTwoAtLeast(keep) : 0;
    LaunchBlocks(launcher_, row_count_ * segments,
                 SelectKernel<Entry>{rows_, from, to, Divisor(segments), segment_length,
                                     static_cast<int>(keep), static_cast<int>(sorted_length)});
    return to;
  }

  const TopKPlan& plan_;
  const TopKRows<Entry> rows_;
  const int64_t row_count_;
  Launcher& launcher_;
  Entry* arrays_[2] = {};
};

}  // namespace

const char* Launch(const TopKPlan& plan, const KernelArgs& args, Launcher& launcher) {
  return TopKRows<uint64_t>::Fits(plan) ? TopKLaunch<uint64_t>(plan, args, launcher).Run()
                                        : TopKLaunch<UInt128>(plan, args, launcher).Run();
}

}  // namespace tensormill::gpu
