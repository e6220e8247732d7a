// TopK, in one of five ways.
// - A short row lies in the registers of a few threads, which take out its best entry k times.
// - For a small k, a longer row is filtered, as top_k_filter.h says.
// - Otherwise it is cut into segments, and a block selects the best k of each by their leading
//   digits. The survivors form a shorter row, until one block holds them all and sorts its k.
// - If k is too large for that to shorten the row, segments are sorted whole and merged in pairs.
//   Before that, a row much longer than k is sifted by all its blocks together.
// - A few very long rows, of which a good part is wanted, go to the vendor's radix sort.
#include <algorithm>
#include <utility>

#include "kernels/gpu/device/consumers.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/top_k_block.h"
#include "kernels/gpu/device/top_k_filter.h"
#include "kernels/gpu/device/top_k_rows.h"
#include "kernels/gpu/vendor/runtime.h"
#include "kernels/gpu/vendor/sort.h"

namespace tensormill::gpu {
namespace {

template <typename Entry>
constexpr int kThreadEntries = 128 / sizeof(Entry);
// The most that a block sorts.
template <typename Entry>
constexpr int kSortedEntries = kThreadEntries<Entry>* kBlockThreads / 2;

template <typename Entry, typename Input>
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

  TopKRows<Entry, Input> rows;
  int64_t row_count;
  int length;
  int k;
  int team_bits;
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

    const auto write = [&](int rank, Entry entry) {
      if (to.data == nullptr) return rows.Write(row, rank, entry);
      to.data[row * to.length + segment * keep + rank] = entry;
    };
    if (count <= kBlockThreads) {
      kept[ThreadIndex()] = entries[0];
      SyncBlock();
      const int rank = valid > 0 ? RankAmong(kept, count, entries[0]) : keep;
      if (rank < keep) write(rank, entries[0]);
      return;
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
      write(rank, kept[sorted_length > 0 ? SortedPlace(rank) : rank]);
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

// One round of a Cut over whole rows: it fixes the digit that the round before counted, and counts
// the next. The last round gathers the k entries that reach the threshold, in any order.
template <typename Entry>
struct SiftKernel {
  static constexpr int kEntries = kThreadEntries<Entry>;

  struct Round {
    Cut<Entry> cut;
    uint32_t counts[kDigits];  // start as zeros
  };

  TM_DEVICE void operator()(int64_t block) const {
    int64_t row = block;
    const int64_t segment = segments.Split(row);
    Round* now = rounds + row * round_count + round;
    Cut<Entry> cut{0, k, rows.bits()};
    if (round > 0) {
      cut = now[-1].cut;
      if (!cut.found()) cut.Advance(now[-1].counts[ThreadIndex()]);
    }
    if (segment == 0 && ThreadIndex() == 0) now->cut = cut;
    const bool last = round == round_count - 1;
    if (cut.found() && !last) return;

    Entry entries[kEntries];
    const int valid = ItemsInBlock<kEntries>(segment, length).count;
    rows.Read(row, segment * kEntries * kBlockThreads + ThreadIndex(), kBlockThreads, valid,
              entries);
    if (last) return Gather(entries, Larger<Entry>(cut.threshold, 1), now->counts, to + row * k);
    TM_SHARED uint32_t counts[kDigits];
    counts[ThreadIndex()] = 0;
    SyncBlock();
    cut.Count(entries, valid, counts);
    SyncBlock();
    if (counts[ThreadIndex()] != 0) AtomicAdd(&now->counts[ThreadIndex()], counts[ThreadIndex()]);
  }

  TM_DEVICE void Gather(const Entry (&entries)[kEntries], Entry threshold, uint32_t* gathered,
                        Entry* row) const {
    TM_SHARED uint32_t first_of_block;
    uint32_t own = 0;
    TM_UNROLL
    for (int i = 0; i < kEntries; ++i) own += entries[i] >= threshold ? 1 : 0;
    uint32_t next = SumOfEarlier(own);
    if (ThreadIndex() == kBlockThreads - 1) first_of_block = AtomicAdd(gathered, next + own);
    SyncBlock();
    next += first_of_block;
    TM_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      if (entries[i] >= threshold && next < k) row[next++] = entries[i];
    }
  }

  TopKRows<Entry> rows;
  int64_t length;
  uint32_t k;
  Divisor segments;
  Round* rounds;
  int round_count;
  int round;
  Entry* to;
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

// Lists a row for a stable, rising sort: what wins ties comes first, and the best has the least
// key.
template <typename Entry>
struct ListForSort {
  using Word = typename TopKRows<Entry>::Word;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t item = ItemOfThread(block);
    if (item >= length) return;
    const int64_t position = last_tie ? length - 1 - item : item;
    Word key[1];
    rows.ReadKeys(rows.OffsetOf(row, position), 0, 0, 1, key);
    keys[item] = ~key[0] & mask;
    positions[item] = static_cast<uint32_t>(position);
  }

  TopKRows<Entry> rows;
  int64_t row;
  int64_t length;
  bool last_tie;
  Word mask;
  Word* keys;
  uint32_t* positions;
};

template <typename Entry>
struct WriteSorted {
  using Word = typename TopKRows<Entry>::Word;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t rank = ItemOfThread(block);
    if (rank >= k) return;
    rows.template Write</*kFromKey=*/true>(row, rank,
                                           rows.EntryOf(~keys[rank] & mask, positions[rank]));
  }

  TopKRows<Entry> rows;
  int64_t row;
  int64_t k;
  Word mask;
  const Word* keys;
  const uint32_t* positions;
};

}  // namespace

// Sixteen entries and a formula need more registers.
template <>
[[maybe_unused]] inline constexpr int
    kResidentBlocks<ExtractKernel<uint64_t, LazyTensor<uint32_t>>> = 3;

namespace {

template <typename Entry>
class TopKLaunch {
 public:
  TopKLaunch(const TopKPlan& plan, const KernelArgs& args, Launcher& launcher)
      : plan_(plan),
        args_(args),
        stored_{static_cast<const char*>(args.in[0]), ElementBytes(plan.input_type)},
        rows_(plan, stored_, args),
        row_count_(plan.rows.Count()),
        launcher_(launcher) {}

  // The first two ways, which take any input. Gives null if neither applies.
  template <typename Input>
  const char* RunForFew(const Input& input) {
    const TopKRows<Entry, Input> rows(plan_, input, args_);
    constexpr int kMaxExtracted = 32;  // or a whole row that is about as cheap
    const int64_t team = PowerOfTwoAtLeast(DivideUp(plan_.length, kThreadEntries<Entry>));
    if (team <= kGroupLanes && team * plan_.k <= kGroupLanes * kMaxExtracted) {
      LaunchBlocks(launcher_, DivideUp(row_count_ * team, kBlockThreads),
                   ExtractKernel<Entry, Input>{rows, row_count_, static_cast<int>(plan_.length),
                                               static_cast<int>(plan_.k), BitsFor(team)});
      return "gpu.top_k.extract";
    }
    if constexpr (sizeof(Entry) == 8) {
      if (plan_.k > kMaxFiltered) return nullptr;
      const int64_t wanted = DivideUp(2 * launcher_.resident_blocks(), row_count_);
      const int64_t segment_length =
          std::min<int64_t>(DivideUp(plan_.length, wanted * kFilterChunk), kMaxFilterChunks) *
          kFilterChunk;
      const Survivors<Entry> to = Shorten({nullptr, plan_.length}, segment_length, plan_.k);
      const Divisor segments(DivideUp(plan_.length, segment_length));
      LaunchBlocks(launcher_, row_count_ * segments.value(),
                   FilterKernel<Input>{rows, to, plan_.length, segments, segment_length,
                                       static_cast<uint32_t>(plan_.k), plan_.last_tie});
      if (to.data != nullptr) SelectAll(to);
      return "gpu.top_k.filter";
    }
    return nullptr;
  }

  const char* Run() {
    if (const char* name = RunForFew(stored_)) return name;
    Survivors<Entry> survivors{nullptr, plan_.length};
    if (plan_.k <= kSortedEntries<Entry>) {
      SelectAll(survivors);
      return "gpu.top_k.select";
    }
    constexpr int64_t kLongRow = 1 << 17;
    constexpr int64_t kFewRows = 16;
    if (plan_.length >= kLongRow && plan_.length <= INT32_MAX && plan_.k >= plan_.length / 8 &&
        row_count_ <= kFewRows) {
      SortRows();
      return "gpu.top_k.sort";
    }
    const bool sifts = plan_.length >= 2 * plan_.k && plan_.length <= UINT32_MAX;
    survivors =
        Select(sifts ? Sift() : survivors, kSortedEntries<Entry>, kSortedEntries<Entry>, true);
    for (int64_t run = kSortedEntries<Entry>; survivors.data != nullptr;
         run = std::min(2 * run, plan_.k)) {
      const Survivors<Entry> merged = Shorten(survivors, 2 * run, std::min(2 * run, plan_.k));
      LaunchBlocks(launcher_, DivideUp(row_count_ * survivors.length, kBlockThreads),
                   MergeKernel<Entry>{rows_, row_count_, plan_.k, survivors.data,
                                      Divisor(survivors.length), Divisor(run), merged});
      survivors = merged;
    }
    return sifts ? "gpu.top_k.sift" : "gpu.top_k.merge";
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

  void SelectAll(Survivors<Entry> survivors) {
    do {
      survivors = Select(survivors, 2 * kSortedEntries<Entry>, plan_.k, false);
    } while (survivors.data != nullptr);
  }

  void SortRows() {
    using Word = typename TopKRows<Entry>::Word;
    const int bits = 8 * ElementBytes(plan_.input_type);
    const Word mask = ~Word{0} >> (8 * sizeof(Word) - bits);
    auto* keys = launcher_.Take<Word>(plan_.length);
    auto* positions = launcher_.Take<uint32_t>(plan_.length);
    const vendor::SortArgs sort{keys,
                                launcher_.Take<Word>(plan_.length),
                                positions,
                                launcher_.Take<uint32_t>(plan_.length),
                                static_cast<int>(plan_.length),
                                sizeof(Word),
                                bits};
    size_t bytes = 0;
    launcher_.Note(vendor::SortPairs(launcher_.stream(), sort, nullptr, bytes));
    char* workspace = launcher_.Take<char>(static_cast<int64_t>(bytes));
    for (int64_t row = 0; row < row_count_; ++row) {
      LaunchBlocks(
          launcher_, DivideUp(plan_.length, kBlockThreads),
          ListForSort<Entry>{rows_, row, plan_.length, plan_.last_tie, mask, keys, positions});
      launcher_.Queue(
          [&] { return vendor::SortPairs(launcher_.stream(), sort, workspace, bytes); });
      LaunchBlocks(
          launcher_, DivideUp(plan_.k, kBlockThreads),
          WriteSorted<Entry>{rows_, row, plan_.k, mask, static_cast<const Word*>(sort.sorted_keys),
                             sort.sorted_values});
    }
  }

  Survivors<Entry> Sift() {
    using Round = typename SiftKernel<Entry>::Round;
    const int count = static_cast<int>(DivideUp(rows_.bits(), kDigitBits)) + 1;
    auto* rounds = launcher_.Take<Round>(row_count_ * count);
    auto* to = launcher_.Take<Entry>(row_count_ * plan_.k);
    launcher_.Queue([&] {
      return vendor::Fill(launcher_.stream(), rounds, 0, row_count_ * count * sizeof(Round));
    });
    const Divisor segments(DivideUp(plan_.length, kThreadEntries<Entry> * kBlockThreads));
    for (int round = 0; round < count; ++round) {
      LaunchBlocks(launcher_, row_count_ * segments.value(),
                   SiftKernel<Entry>{rows_, plan_.length, static_cast<uint32_t>(plan_.k), segments,
                                     rounds, count, round, to});
    }
    return {to, plan_.k};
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
  const KernelArgs& args_;
  const StoredTensor stored_;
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

bool Consume(const TopKPlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher) {
  return TopKRows<uint64_t>::Fits(plan) &&
         TopKLaunch<uint64_t>(plan, args, launcher).RunForFew(lazy) != nullptr;
}

}  // namespace tensormill::gpu
