// Scatter: atomics where they give the promised result and are the faster way, and otherwise a
// sort.
#include <algorithm>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/scatter_atomic.h"
#include "kernels/gpu/device/scatter_sorted.h"
#include "kernels/gpu/vendor/runtime.h"
#include "kernels/gpu/vendor/sort.h"

namespace tensormill::gpu {
namespace {

constexpr int64_t kMaxSorted = int64_t{1} << kMaxSortedBits;
static_assert(kMaxGpuMeanUpdates <= kMaxSorted);

int64_t SlotCount(const ScatterPlan& plan) { return plan.rows + (plan.drops ? 1 : 0); }

UpdateElements ElementsOf(const ScatterPlan& plan, const KernelArgs& args,
                          const BadIndexSink& sink) {
  return {SlotReader(plan.source, args.in[0], plan.slot_type, sink),
          plan.rows,
          static_cast<const char*>(args.in[1]),
          ElementBytes(plan.type),
          plan.count * plan.row_length,
          Divisor(plan.row_length),
          plan.update_stride,
          plan.element_stride};
}

// Whether rows can be moved `lanes` elements at a time.
bool AreRowsPacked(const ScatterPlan& plan, const KernelArgs& args, int lanes) {
  const int alignment = std::min(ElementBytes(plan.type) * lanes, kChunkBytes);
  return plan.row_length % lanes == 0 && plan.element_stride == 1 &&
         plan.update_stride % lanes == 0 && IsAligned(args.in[1], alignment) &&
         IsAligned(args.in[2], alignment) && IsAligned(args.out[0], alignment);
}

void CopyOldValues(const ScatterPlan& plan, const KernelArgs& args, Launcher& launcher) {
  if (args.in[2] == nullptr) return;
  launcher.Queue([&] {
    return vendor::Copy(launcher.stream(), vendor::Direction::kWithinDevice, args.out[0],
                        args.in[2], plan.rows * plan.row_length * ElementBytes(plan.type));
  });
}

template <typename Word>
const char* LaunchAtomic(const ScatterPlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                         Launcher& launcher) {
  CopyOldValues(plan, args, launcher);
  const UpdateElements elements = ElementsOf(plan, args, sink);
  const int64_t batches = DivideUp(elements.count, UpdateElements::kBatch);
  auto* data = static_cast<Word*>(args.out[0]);
  const bool adds = plan.kind == ScatterKind::kAdd;
  const int64_t bins = plan.rows * plan.row_length;
  constexpr int kMinUpdatesPerBin = 8;  // in each block
  if (adds && bins <= HistogramScatter<Word>::kMaxBins &&
      elements.count >= bins * kMinUpdatesPerBin) {
    const int64_t blocks = std::min(
        {batches, 2 * launcher.resident_blocks(), elements.count / (bins * kMinUpdatesPerBin)});
    LaunchBlocks(
        launcher, blocks,
        HistogramScatter<Word>{elements, data, IsFloat(plan.type), static_cast<int>(bins), blocks});
    return "gpu.scatter.histogram";
  }
  RankingRule rule;
  rule.smallest = plan.kind == ScatterKind::kMin;
  rule.zeros_tie = false;  // or the first to arrive would stay
  LaunchBlocks(launcher, batches,
               AtomicScatter<Word>{elements, data, adds, IsFloat(plan.type), {plan.type, rule}});
  return "gpu.scatter.atomic";
}

const char* LaunchReplace(ScatterPlan plan, const KernelArgs& args, const BadIndexSink& sink,
                          Launcher& launcher) {
  CopyOldValues(plan, args, launcher);
  if (const int merged = 8 / ElementBytes(plan.type); AreRowsPacked(plan, args, merged)) {
    plan.type = DType::kUInt64;
    plan.row_length /= merged;
    plan.update_stride /= merged;
  }
  const UpdateElements elements = ElementsOf(plan, args, sink);
  auto* winners = launcher.Take<uint32_t>(SlotCount(plan));
  launcher.Queue([&] { return vendor::Fill(launcher.stream(), winners, 0, SlotCount(plan) * 4); });
  LaunchBlocks(launcher, DivideUp(plan.count, kBlockThreads),
               ClaimRows{elements.slots, plan.count, winners, plan.count > 4 * plan.rows});
  LaunchBlocks(launcher, DivideUp(elements.count, UpdateElements::kBatch),
               CopyWinners{elements, static_cast<char*>(args.out[0]), winners});
  return "gpu.scatter.replace";
}

// All that comes before the sort, in one launch: it checks and stores the slots, numbers the
// updates, and empties the table of runs.
struct PrepareSort {
  static constexpr int kItems = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kItems * kBlockThreads + ThreadIndex();
    int64_t items[kItems];
    int64_t tuples[kItems];
    TM_UNROLL
    for (int i = 0; i < kItems; ++i) {
      items[i] = first + i * kBlockThreads;
      tuples[i] = first_tuple + Smaller(items[i], count - 1);
      if (items[i] < run_count) runs[items[i]] = {0, 0};
    }
    if (first >= count) return;
    int64_t found[kItems];
    reader.Read(tuples, found);
    uint64_t words[kItems];
    Transform(found, words, [](uint64_t slot) { return slot; });
    const FirstFew valid = ItemsInBlock<kItems>(block, count);
    StoreEach(slots, slot_bytes, items, valid, words);
    Transform(items, words, [](uint64_t item) { return item; });
    StoreEach(numbers, sizeof(uint32_t), items, valid, words);
  }

  int64_t first_tuple;
  int64_t count;
  int slot_bytes;
  char* slots;
  char* numbers;
  Run* runs;
  int64_t run_count;
  SlotReader reader;
};

// The slots of the updates that one sort takes.
struct SlotRange {
  SlotReader reader;
  int64_t first;
};

vendor::SortArgs SortBySlot(const ScatterPlan& plan, const SlotRange& range, Run* runs,
                            Launcher& launcher) {
  const int key_bytes = ElementBytes(plan.slot_type);
  char* slots = launcher.Take<char>(plan.count * key_bytes);
  auto* numbers = launcher.Take<uint32_t>(plan.count);
  const int64_t run_count = runs == nullptr ? 0 : SlotCount(plan);
  LaunchBlocks(launcher,
               DivideUp(std::max(plan.count, run_count), PrepareSort::kItems * kBlockThreads),
               PrepareSort{range.first, plan.count, key_bytes, slots,
                           reinterpret_cast<char*>(numbers), runs, run_count, range.reader});
  const vendor::SortArgs sort{slots,
                              launcher.Take<char>(plan.count * key_bytes),
                              numbers,
                              launcher.Take<uint32_t>(plan.count),
                              static_cast<int>(plan.count),
                              key_bytes,
                              std::clamp(BitsFor(SlotCount(plan)), 1, 8 * key_bytes)};
  size_t bytes = 0;
  launcher.Note(vendor::SortPairs(launcher.stream(), sort, nullptr, bytes));
  char* workspace = launcher.Take<char>(static_cast<int64_t>(bytes));
  launcher.Queue([&] { return vendor::SortPairs(launcher.stream(), sort, workspace, bytes); });
  return sort;
}

template <typename Number, int kLanes>
void LaunchSortedAs(const ScatterPlan& plan, const KernelArgs& args, const SlotRange& range,
                    Launcher& launcher) {
  using Updates = SortedUpdates<Number, kLanes>;
  // A table of the rows' runs should cost little next to the sort.
  const bool by_rows = plan.rows <= 4 * plan.count;
  Run* runs = by_rows ? launcher.Take<Run>(SlotCount(plan)) : nullptr;
  if (!by_rows) CopyOldValues(plan, args, launcher);
  const vendor::SortArgs sort = SortBySlot(plan, range, runs, launcher);
  const int bytes = ElementBytes(plan.type);
  const int64_t pieces = plan.row_length / kLanes;
  Updates updates{plan.kind,
                  Format(plan.type),
                  Slots(sort.sorted_keys, plan.slot_type),
                  sort.sorted_values,
                  sort.count,
                  static_cast<const char*>(args.in[1]),
                  plan.update_stride * bytes,
                  plan.element_stride * bytes * kLanes,
                  Divisor(pieces),
                  0,
                  {}};
  // A walk of fewer steps than this, should there be one, costs about as much as a few launches.
  constexpr int64_t kFewSteps = 256;
  for (int64_t stretches = plan.count; stretches > kFewSteps;) {
    stretches >>= kStretchBits;
    updates.stretches[updates.levels++] =
        launcher.Take<typename Updates::Piece>(stretches * pieces);
    LaunchBlocks(launcher, DivideUp(stretches * pieces, kBlockThreads),
                 SumStretches<Number, kLanes>{updates, updates.levels});
  }

  if (by_rows) {
    LaunchBlocks(launcher, DivideUp(plan.count, kBlockThreads),
                 FindRuns{updates.slots, sort.count, runs});
  }
  auto* data = static_cast<char*>(args.out[0]);
  const char* old = by_rows && args.in[2] != nullptr ? static_cast<const char*>(args.in[2]) : data;
  LaunchBlocks(launcher, DivideUp((by_rows ? plan.rows : plan.count) * pieces, kBlockThreads),
               WalkRuns<Number, kLanes>{updates, runs, old, data, plan.rows, plan.old_weight});
}

void LaunchSorted(const ScatterPlan& plan, const KernelArgs& args, const SlotRange& range,
                  Launcher& launcher) {
  const bool quads = AreRowsPacked(plan, args, kQuad);
  if (plan.kind == ScatterKind::kMean && IsInteger(plan.type)) {
    LaunchSortedAs<Int128, 1>(plan, args, range, launcher);
  } else if (!IsFloat(plan.type) || plan.kind == ScatterKind::kNone) {
    (quads ? LaunchSortedAs<uint64_t, kQuad> : LaunchSortedAs<uint64_t, 1>)(plan, args, range,
                                                                            launcher);
  } else if (plan.type == DType::kFloat64) {
    LaunchSortedAs<double, 1>(plan, args, range, launcher);
  } else {
    (quads ? LaunchSortedAs<float, kQuad> : LaunchSortedAs<float, 1>)(plan, args, range, launcher);
  }
}

bool AllowsAtomics(const ScatterPlan& plan) {
  if (ElementBytes(plan.type) < 4) return false;
  if (plan.kind == ScatterKind::kMul || plan.kind == ScatterKind::kMean) return false;
  return plan.kind != ScatterKind::kAdd || !IsFloat(plan.type) || plan.unordered;
}

}  // namespace

const char* Launch(const ScatterPlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher) {
  // A sort costs by the update and atomics by the element, so many long rows are better sorted.
  const bool many_long_rows = plan.row_length >= 16 && plan.count * plan.row_length >= 1 << 24;
  if (plan.kind == ScatterKind::kNone) {
    // The table of winners should cost little next to a sort.
    if (plan.count <= kMaxSorted && plan.rows <= std::max<int64_t>(8 * plan.count, 1 << 22)) {
      return LaunchReplace(plan, args, sink, launcher);
    }
  } else if (!many_long_rows && AllowsAtomics(plan)) {
    return ElementBytes(plan.type) == 4 ? LaunchAtomic<uint32_t>(plan, args, sink, launcher)
                                        : LaunchAtomic<uint64_t>(plan, args, sink, launcher);
  }
  const SlotReader slots(plan.source, args.in[0], plan.slot_type, sink);
  const int64_t kept_bytes = launcher.taken_bytes();
  for (int64_t first = 0; first < plan.count; first += kMaxSorted) {
    ScatterPlan batch = plan;
    batch.count = std::min(kMaxSorted, plan.count - first);
    KernelArgs rest = args;
    rest.in[1] =
        static_cast<const char*>(args.in[1]) + first * plan.update_stride * ElementBytes(plan.type);
    if (first > 0) rest.in[2] = nullptr;
    launcher.ReuseWorkspace(kept_bytes);
    LaunchSorted(batch, rest, {slots, first}, launcher);
  }
  return "gpu.scatter.sorted";
}

}  // namespace tensormill::gpu
