// Scatter, with no atomics, so that the bits never depend on timing.
//
// Large data is shared out by rows and columns: every thread reads all slots, and applies in order
// the updates that fall in its share. A hot row, which would keep one thread busy alone, is shared
// out by its updates. Small data is copied instead: every thread applies its part
// of the updates to its own copy, and the copies are then combined in order.
//
// float16 and bfloat16 are combined in a float32 copy of the data, or, if few rows are touched,
// one row at a time after sorting the updates by slot. A mean of floats is a sum and a count for
// each row, and is sorted likewise. A mean of integers is always sorted, since its sums are wide.
#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/core/convert.h"
#include "kernels/cpu/locate.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/scatterer.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/combine.h"
#include "kernels/cpu/simd/sort.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using Layout = ScatterLayout;

void FillWithIdentity(ScatterKind kind, DType type, char* data, int64_t count) {
  alignas(8) char element[8];
  StoreAs(type, element, 0, IdentityOf(kind));
  Box box(ElementBytes(type));
  box.Add(count, 0, 1);
  box.Copy(element, data);
}

// Combines `count` elements with as many of the data.
void Merge(const ScatterPlan& plan, const Layout& layout, const char* values, int64_t count,
           char* data) {
  const uint32_t row = 0;
  simd::PickCombine(plan.kind, layout.type)({&row, nullptr, 1, values, count, 0, 1}, data, 0);
}

// Whether each update is looked at once, so that slots can be used as they are made.
bool LocatesAsItGoes(const ScatterPlan& plan, const Layout& layout) {
  return plan.source.locates && !layout.sorted && layout.shares() == 1 &&
         plan.kind != ScatterKind::kMean;
}

// Where the parts of the workspace start, after the widened data or the sorted updates.
struct Workspace {
  Workspace(const ScatterPlan& plan, const Layout& layout) {
    copies = layout.sorted ? RoundUp(plan.count * 8, 64) : layout.widened ? layout.data_bytes : 0;
    counts = copies + (layout.copies - 1) * layout.data_bytes;
    const bool counted = layout.sorted ? IsWorthCounting(plan) : plan.kind == ScatterKind::kMean;
    // The updates that are dropped have a count too, after the last row's.
    spares = counts + (counted ? RoundUp((plan.rows + 1) * 8, 64) : 0);
    slots = spares + layout.shares() * layout.spare_bytes;
    const bool stores_slots = plan.source.locates && !LocatesAsItGoes(plan, layout);
    end = slots + (stores_slots ? SlotsBytes(plan.source.locate) : 0);
  }

  int64_t copies;
  int64_t counts;
  int64_t spares;
  int64_t slots;
  int64_t end;
};

Scatterer::Located StoredSlots(const ScatterPlan& plan, const KernelArgs& args,
                               IndexRange updates) {
  return {updates,
          static_cast<const char*>(args.in[0]) + updates.begin * ElementBytes(plan.slot_type)};
}

// Applies one of `layout.copies` parts of the updates.
void ApplyPart(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout, int64_t part,
               char* data, Context& context) {
  Scatterer scatterer(plan, args, layout, context);
  const auto apply = [&](const Scatterer::Located& located) {
    scatterer.Apply(located, {0, plan.rows}, {0, plan.row_length}, data);
  };
  if (!LocatesAsItGoes(plan, layout)) {
    return apply(StoredSlots(plan, args, IndexRange::Part(plan.count, layout.copies, part)));
  }
  const LocatePlan& locate = plan.source.locate;
  const Tiling tiling = Locator::Tiles(locate);
  const IndexRange tiles = IndexRange::Part(tiling.count(), layout.copies, part);
  Locator locator(locate, args.in[0], context);
  alignas(64) char slots[Locator::kMaxTuples * sizeof(int64_t)];
  Tile tile = tiling.At(tiles.begin);
  for (int64_t i = tiles.begin; i < tiles.end && !context.stopped(); ++i, tiling.Advance(tile)) {
    if (!locator.Locate(tile, slots)) return;
    const int64_t first = Locator::FirstTuple(locate, tile);
    apply({{first, first + tile.count},
           slots,
           layout.data_bytes <= 256 << 10 ? locator.upcoming() : nullptr});
  }
}

void ScatterIntoCopies(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                       char* data, Context& context) {
  char* const copies = context.workspace() + Workspace(plan, layout).copies;
  const auto copy = [&](int64_t index) {
    return index == 0 ? data : copies + (index - 1) * layout.data_bytes;
  };
  const int64_t part_bytes = layout.work_bytes / layout.copies;
  context.ParallelFor(layout.copies, part_bytes, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      if (i > 0) FillWithIdentity(plan.kind, layout.type, copy(i), layout.elements);
      ApplyPart(plan, args, layout, i, copy(i), context);
    }
  });
  if (context.stopped() || layout.copies == 1) return;
  const int64_t bytes = ElementBytes(layout.type);
  context.ParallelFor(layout.elements, layout.copies * bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = 1; i < layout.copies; ++i) {
      Merge(plan, layout, copy(i) + begin * bytes, end - begin, data + begin * bytes);
    }
  });
}

int64_t SlotOf(const ScatterPlan& plan, const KernelArgs& args, int64_t update) {
  if (plan.slot_type == DType::kUInt32) return static_cast<const uint32_t*>(args.in[0])[update];
  return static_cast<const int64_t*>(args.in[0])[update];
}

// A row that has a quarter of a sample of the updates, or -1.
int64_t FindHotRow(const ScatterPlan& plan, const KernelArgs& args) {
  constexpr int64_t kSamples = 64;
  int64_t slots[kSamples];
  for (int64_t i = 0; i < kSamples; ++i)
    slots[i] = SlotOf(plan, args, PartBegin(plan.count - 1, kSamples, i));
  simd::SortDescending(slots, kSamples);
  for (int64_t i = 0; i + kSamples / 4 <= kSamples; ++i) {
    if (slots[i] == slots[i + kSamples / 4 - 1] && slots[i] < plan.rows) return slots[i];
  }
  return -1;
}

void ScatterIntoShares(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                       char* data, Context& context) {
  const int64_t shares = layout.shares();
  const int64_t hot = layout.spare_bytes > 0 ? FindHotRow(plan, args) : -1;
  char* const spares = context.workspace() + Workspace(plan, layout).spares;
  context.ParallelFor(shares, layout.work_bytes / shares + 1, [&](int64_t i, int64_t end) {
    for (Scatterer scatterer(plan, args, layout, context); i < end; ++i) {
      scatterer.Apply(
          StoredSlots(plan, args, {0, plan.count}),
          IndexRange::Part(plan.rows, layout.row_shares, i % layout.row_shares),
          IndexRange::Part(plan.row_length, layout.column_shares, i / layout.row_shares), data,
          hot);
      if (hot < 0) continue;
      char* own = spares + i * layout.spare_bytes;
      FillWithIdentity(plan.kind, layout.type, own, Layout::kSpareRows * plan.row_length);
      scatterer.ApplyToSpares(StoredSlots(plan, args, IndexRange::Part(plan.count, shares, i)), hot,
                              own);
    }
  });
  if (hot < 0 || context.stopped()) return;
  const int64_t row_bytes = plan.row_length * ElementBytes(layout.type);
  for (int64_t i = 0; i < shares * Layout::kSpareRows; ++i) {
    const int64_t at =
        i / Layout::kSpareRows * layout.spare_bytes + i % Layout::kSpareRows * row_bytes;
    Merge(plan, layout, spares + at, plan.row_length, data + hot * row_bytes);
  }
}

// Calls visit(update, slot) for each in order. Returns false if the job is to stop.
template <typename Visit>
bool ForEachSlot(const ScatterPlan& plan, const KernelArgs& args, Context& context, Visit visit) {
  constexpr int64_t kAtOnce = Scatterer::kPollBytes / 8;
  for (int64_t first = 0; first < plan.count; first += kAtOnce) {
    if (context.ShouldStop()) return false;
    const int64_t end = std::min(first + kAtOnce, plan.count);
    for (int64_t i = first; i < end; ++i) visit(i, SlotOf(plan, args, i));
  }
  return true;
}

bool CountUpdates(const ScatterPlan& plan, const KernelArgs& args, int64_t* counts,
                  Context& context) {
  std::fill_n(counts, plan.rows + 1, 0);
  return ForEachSlot(plan, args, context, [counts](int64_t, int64_t slot) { ++counts[slot]; });
}

// Lists the updates by slot, and in order within each. Returns false if the job is to stop.
bool SortBySlot(const ScatterPlan& plan, const KernelArgs& args, int64_t* order, int64_t* next,
                Context& context) {
  if (IsWorthCounting(plan)) {
    if (!CountUpdates(plan, args, next, context)) return false;
    std::exclusive_scan(next, next + plan.rows + 1, next, int64_t{0});
    return ForEachSlot(plan, args, context,
                       [=](int64_t i, int64_t slot) { order[next[slot]++] = i; });
  }
  const auto slot = [&](int64_t i) { return SlotOf(plan, args, i); };
  const int bits = std::bit_width<uint64_t>(plan.count);
  // The vector sort needs one word for each.
  if (bits + std::bit_width<uint64_t>(plan.rows) > 63) {
    std::iota(order, order + plan.count, 0);
    std::sort(order, order + plan.count,
              [&](int64_t a, int64_t b) { return std::pair(slot(a), a) < std::pair(slot(b), b); });
    return true;
  }
  for (int64_t i = 0; i < plan.count; ++i) order[i] = ~(slot(i) << bits | i);
  simd::SortDescending(order, plan.count);
  for (int64_t i = 0; i < plan.count; ++i) order[i] = ~order[i] & ((int64_t{1} << bits) - 1);
  return true;
}

void ScatterSorted(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                   Context& context) {
  const auto slot = [&](int64_t i) { return SlotOf(plan, args, i); };
  auto* order = reinterpret_cast<int64_t*>(context.workspace());
  auto* counts = reinterpret_cast<int64_t*>(context.workspace() + Workspace(plan, layout).counts);
  if (!SortBySlot(plan, args, order, counts, context)) return;
  // A row belongs to the task that holds its first update.
  context.ParallelFor(plan.count, plan.row_length * 8 + 512, [&](int64_t i, int64_t end) {
    Scatterer scatterer(plan, args, layout, context);
    while (i > 0 && i < end && slot(order[i]) == slot(order[i - 1])) ++i;
    while (i < end && slot(order[i]) < plan.rows) {
      const int64_t first = i;
      while (i < plan.count && slot(order[i]) == slot(order[first])) ++i;
      scatterer.ApplyToOneRow(slot(order[first]), order + first, i - first);
    }
  });
}

// Turns the sums in `data` into means.
void DivideByCounts(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                    char* data, Context& context) {
  auto* counts = reinterpret_cast<int64_t*>(context.workspace() + Workspace(plan, layout).counts);
  if (!CountUpdates(plan, args, counts, context)) return;
  const int64_t row_bytes = plan.row_length * ElementBytes(layout.type);
  context.ParallelFor(plan.rows, 2 * row_bytes + 8, [&](int64_t begin, int64_t end) {
    simd::DivideRows(layout.type, counts + begin, plan.old_weight, end - begin, plan.row_length,
                     data + begin * row_bytes);
  });
}

void CastAll(DType from, const void* source, DType to, char* destination, int64_t count,
             Context& context) {
  context.ParallelFor(count, 6, [&](int64_t begin, int64_t end) {
    simd::Cast(from, static_cast<const char*>(source) + begin * ElementBytes(from), to,
               destination + begin * ElementBytes(to), end - begin);
  });
}

}  // namespace

int64_t WorkspaceBytes(const ScatterPlan& plan, int threads) {
  return Workspace(plan, Layout(plan, threads)).end;
}

const char* Run(const ScatterPlan& plan, const KernelArgs& given, Context& context) {
  const Layout layout(plan, context.threads());
  const char* const name = layout.sorted         ? "simd.scatter_sorted"
                           : layout.shares() > 1 ? "simd.scatter_shares"
                                                 : "simd.scatter_copies";
  KernelArgs args = given;
  if (plan.source.locates && !LocatesAsItGoes(plan, layout)) {
    char* slots = context.workspace() + Workspace(plan, layout).slots;
    if (!LocateAll(plan.source.locate, given.in[0], slots, context)) return name;
    args.in[0] = slots;
  }
  char* output = static_cast<char*>(args.out[0]);
  const void* old = args.in[2] != nullptr ? args.in[2] : output;
  const bool widens = layout.widened && !layout.sorted;
  char* data = widens ? context.workspace() : output;
  if (old != data) {
    CastAll(plan.type, old, widens ? layout.type : plan.type, data, layout.elements, context);
  }
  if (layout.sorted) {
    ScatterSorted(plan, args, layout, context);
    return name;
  }
  (layout.shares() > 1 ? ScatterIntoShares : ScatterIntoCopies)(plan, args, layout, data, context);
  if (plan.kind == ScatterKind::kMean) DivideByCounts(plan, args, layout, data, context);
  if (widens) CastAll(layout.type, data, plan.type, output, layout.elements, context);
  return name;
}

}  // namespace tensormill::cpu
