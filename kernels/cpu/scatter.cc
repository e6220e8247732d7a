// Scatter, with no atomics, so that the bits never depend on timing.
//
// Large data is shared out by rows and columns: every thread reads all slots, and applies in order
// the updates that fall in its share. Small data is copied instead: every thread applies its part
// of the updates to its own copy, and the copies are then combined in order.
//
// float16 and bfloat16 are combined in a float32 copy of the data, or, if few rows are touched,
// one row at a time after sorting the updates by slot. A mean of floats is a sum and a count for
// each row, and is sorted likewise. A mean of integers is always sorted, since its sums are wide.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "hwy/contrib/sort/vqsort.h"
#include "kernels/core/convert.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/combine.h"
#include "kernels/cpu/simd/slots.h"
#include "kernels/cpu/tile_io.h"
#include "kernels/ops/scatter/mean.h"

namespace tensormill::cpu {
namespace {

constexpr int64_t kBatch = 2048;
constexpr int64_t kWidenedElements = kTileBytes / sizeof(float);
constexpr int64_t kRowPiece = 2048;
constexpr int64_t kMinColumnShareBytes = 1024;
constexpr int64_t kMaxCopiedBytes = 1 << 20;
constexpr int64_t kPollBytes = 1 << 20;
// What it costs to reach a row at all, as bytes moved.
constexpr int64_t kRowCostBytes = 32;

constexpr auto kInOrder = [] {
  std::array<uint32_t, kBatch> picks{};
  std::iota(picks.begin(), picks.end(), 0);
  return picks;
}();

struct Range {
  static Range Part(int64_t count, int64_t parts, int64_t index) {
    return {PartBegin(count, parts, index), PartBegin(count, parts, index + 1)};
  }
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// Whether a table with an entry for each row costs little next to the updates.
bool IsWorthCounting(const ScatterPlan& plan) { return plan.count >= plan.rows / 16; }

struct Layout {
  Layout(const ScatterPlan& plan, int threads) : elements(plan.rows * plan.row_length) {
    const bool half = IsFloat(plan.type) && ElementBytes(plan.type) == 2;
    widened = half && plan.kind != ScatterKind::kNone;
    type = widened ? DType::kFloat32 : plan.type;
    sorted = widened && plan.count < elements / 2 / (plan.row_length + 64);
    if (plan.kind == ScatterKind::kMean) {
      sorted = sorted || !IsFloat(plan.type) || !IsWorthCounting(plan);
    }
    const int64_t row_bytes = plan.row_length * ElementBytes(type);
    data_bytes = RoundUp(plan.rows * row_bytes, 64);
    work_bytes = plan.count * (2 * row_bytes + kRowCostBytes);
    // Kernels number the rows of a share in 32 bits.
    row_shares = CeilDiv(plan.rows, UINT32_MAX);
    if (work_bytes < 2 * kMinParallelBytes) return;

    if (plan.kind != ScatterKind::kNone && data_bytes <= kMaxCopiedBytes && !sorted) {
      copies = std::clamp<int64_t>(plan.count / plan.rows / 4, 1, threads);
      if (2 * copies > threads) return;
      copies = 1;
    }
    column_shares = std::clamp<int64_t>(row_bytes / kMinColumnShareBytes, 1, threads);
    row_shares = std::max(row_shares, std::min(threads / column_shares, plan.rows));
  }

  // The workspace holds the widened data, the other copies, and then a mean's counts.
  int64_t CountsOffset() const { return (copies - (widened ? 0 : 1)) * data_bytes; }

  int64_t elements;
  DType type;  // that is combined
  bool widened;
  bool sorted;
  int64_t data_bytes;  // in `type`
  int64_t work_bytes;
  int64_t copies = 1;  // the data itself is the first
  int64_t row_shares;
  int64_t column_shares = 1;
};

class Scatterer {
 public:
  Scatterer(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout)
      : plan_(plan),
        args_(args),
        layout_(layout),
        combine_(simd::PickCombine(plan.kind, layout.type)) {}

  // Applies the updates that fall in `rows`.
  void Apply(Range updates, Range rows, Range columns, char* data, Context& context) {
    const int64_t bytes = ElementBytes(layout_.type);
    data += (rows.begin * plan_.row_length + columns.begin) * bytes;
    const int64_t most = std::clamp<int64_t>(kPollBytes / (columns.size() * bytes), 1, kBatch);
    for (int64_t first = updates.begin; first < updates.end; first += most) {
      if (first != updates.begin && context.ShouldStop()) return;
      simd::Updates batch = UpdatesAt(first, std::min(most, updates.end - first), columns);
      const void* slots =
          static_cast<const char*>(args_.in[0]) + first * ElementBytes(plan_.slot_type);
      batch.rows = static_cast<const uint32_t*>(slots);
      if (rows.size() != plan_.rows || plan_.slot_type != DType::kUInt32 || plan_.drops) {
        batch.count = simd::PickSlots(slots, plan_.slot_type, batch.count, rows.begin, rows.size(),
                                      rows_, picks_);
        batch.rows = rows_;
        batch.picks = picks_;
      }
      Combine(batch, data);
    }
  }

  // Applies the updates listed in `order`, which all have one slot.
  void ApplyToOneRow(int64_t slot, const int64_t* order, int64_t count, Context& context) {
    for (int64_t first = 0; first < plan_.row_length; first += kRowPiece) {
      const Range columns{first, std::min(first + kRowPiece, plan_.row_length)};
      char* place = static_cast<char*>(args_.out[0]) +
                    (slot * plan_.row_length + first) * ElementBytes(plan_.type);
      if (IsFloat(plan_.type)) {
        ApplyToFloats(place, columns, order, count, context);
      } else {
        AverageIntegers(place, columns, order, count, context);
      }
    }
  }

 private:
  void ApplyToFloats(char* place, Range columns, const int64_t* order, int64_t count,
                     Context& context) {
    alignas(64) char row[kRowPiece * sizeof(double)];
    simd::Cast(plan_.type, place, layout_.type, row, columns.size());
    for (int64_t i = 0; i < count && !ShouldStopAfter(columns, context); ++i) {
      Combine(UpdatesAt(order[i], 1, columns), row);
    }
    if (plan_.kind == ScatterKind::kMean) {
      simd::DivideRows(layout_.type, &count, plan_.old_weight, 1, columns.size(), row);
    }
    simd::Cast(layout_.type, row, plan_.type, place, columns.size());
  }

  void AverageIntegers(char* place, Range columns, const int64_t* order, int64_t count,
                       Context& context) {
    const DType type = plan_.type;
    const auto load = [type](const char* values, int64_t i) {
      const auto bits = LoadAs<uint64_t>(type, values, i);
      return IsSigned(type) ? Int128{static_cast<int64_t>(bits)} : Int128{bits};
    };
    constexpr int64_t kAhead = 16;
    Int128 sums[kRowPiece];
    for (int64_t j = 0; j < columns.size(); ++j) sums[j] = load(place, j);
    for (int64_t i = 0; i < count; ++i) {
      if (ShouldStopAfter(columns, context)) return;
      __builtin_prefetch(UpdatesAt(order[std::min(i + kAhead, count - 1)], 1, columns).values);
      const char* update = UpdatesAt(order[i], 1, columns).values;
      for (int64_t j = 0; j < columns.size(); ++j)
        sums[j] += load(update, j * plan_.element_stride);
    }
    for (int64_t j = 0; j < columns.size(); ++j) {
      StoreBits(ElementBytes(type), place, j, FlooredMeanBits(sums[j], count + plan_.old_weight));
    }
  }

  // One row can have all the updates.
  bool ShouldStopAfter(Range columns, Context& context) {
    unpolled_bytes_ += columns.size() * 4 + kRowCostBytes;
    if (unpolled_bytes_ < kPollBytes) return false;
    if (context.ShouldStop()) return true;
    unpolled_bytes_ = 0;
    return false;
  }

  simd::Updates UpdatesAt(int64_t first, int64_t count, Range columns) const {
    const int64_t offset = first * plan_.update_stride + columns.begin * plan_.element_stride;
    return {.rows = kInOrder.data(),
            .picks = kInOrder.data(),
            .count = count,
            .values = static_cast<const char*>(args_.in[1]) + offset * ElementBytes(plan_.type),
            .length = columns.size(),
            .update_stride = plan_.update_stride,
            .element_stride = plan_.element_stride};
  }

  void Combine(const simd::Updates& batch, char* data) {
    if (!layout_.widened) return combine_(batch, data, plan_.row_length);
    CombineWidened(batch, data);
  }

  void CombineWidened(const simd::Updates& batch, char* data) {
    alignas(64) uint16_t halves[kWidenedElements];
    alignas(64) float floats[kWidenedElements];
    for (int64_t column = 0; column < batch.length; column += kWidenedElements) {
      const int64_t length = std::min(kWidenedElements, batch.length - column);
      const char* values = batch.values + column * batch.element_stride * 2;
      const int64_t most = std::min(kWidenedElements / length, kBatch);
      for (int64_t first = 0; first < batch.count; first += most) {
        const int64_t count = std::min(most, batch.count - first);
        const simd::Places places{batch.picks + first, DType::kUInt32, count,
                                  batch.update_stride * 2};
        const int64_t run = batch.element_stride == 1 ? length : 1;
        for (int64_t j = 0; j < length; j += run) {
          simd::GatherRuns(values + j * batch.element_stride * 2, places, run * 2,
                           reinterpret_cast<char*>(halves + j), length * 2);
        }
        simd::Cast(plan_.type, halves, DType::kFloat32, floats, count * length);
        combine_({batch.rows + first, kInOrder.data(), count, reinterpret_cast<const char*>(floats),
                  length, length, 1},
                 data + column * sizeof(float), plan_.row_length);
      }
    }
  }

  const ScatterPlan& plan_;
  const KernelArgs& args_;
  const Layout& layout_;
  const simd::Combine combine_;
  int64_t unpolled_bytes_ = 0;
  alignas(64) uint32_t rows_[kBatch + simd::kPickSlack];
  alignas(64) uint32_t picks_[kBatch + simd::kPickSlack];
};

void FillWithIdentity(ScatterKind kind, DType type, char* data, int64_t count) {
  alignas(8) char element[8];
  StoreAs(type, element, 0, IdentityOf(kind));
  Box box(ElementBytes(type));
  box.Add(count, 0, 1);
  box.Copy(element, data);
}

void ScatterIntoCopies(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                       char* data, char* copies, Context& context) {
  const auto copy = [&](int64_t index) {
    return index == 0 ? data : copies + (index - 1) * layout.data_bytes;
  };
  context.ParallelFor(layout.copies, layout.work_bytes / layout.copies,
                      [&](int64_t i, int64_t end) {
                        for (; i < end; ++i) {
                          if (i > 0)
                            FillWithIdentity(plan.kind, layout.type, copy(i), layout.elements);
                          Scatterer(plan, args, layout)
                              .Apply(Range::Part(plan.count, layout.copies, i), {0, plan.rows},
                                     {0, plan.row_length}, copy(i), context);
                        }
                      });
  if (context.stopped()) return;
  const int64_t bytes = ElementBytes(layout.type);
  const simd::Combine combine = simd::PickCombine(plan.kind, layout.type);
  context.ParallelFor(layout.elements, layout.copies * bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = 1; i < layout.copies; ++i) {
      combine({kInOrder.data(), kInOrder.data(), 1, copy(i) + begin * bytes, end - begin, 0, 1},
              data + begin * bytes, 0);
    }
  });
}

void ScatterIntoShares(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                       char* data, Context& context) {
  const int64_t shares = layout.row_shares * layout.column_shares;
  context.ParallelFor(shares, layout.work_bytes / shares + 1, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      Scatterer(plan, args, layout)
          .Apply({0, plan.count}, Range::Part(plan.rows, layout.row_shares, i % layout.row_shares),
                 Range::Part(plan.row_length, layout.column_shares, i / layout.row_shares), data,
                 context);
    }
  });
}

int64_t SlotOf(const ScatterPlan& plan, const KernelArgs& args, int64_t update) {
  if (plan.slot_type == DType::kUInt32) return static_cast<const uint32_t*>(args.in[0])[update];
  return static_cast<const int64_t*>(args.in[0])[update];
}

// Calls visit(update, slot) for each in order. Returns false if the job is to stop.
template <typename Visit>
bool ForEachSlot(const ScatterPlan& plan, const KernelArgs& args, Context& context, Visit visit) {
  for (int64_t first = 0; first < plan.count; first += kPollBytes / 8) {
    if (context.ShouldStop()) return false;
    const int64_t end = std::min(first + kPollBytes / 8, plan.count);
    for (int64_t i = first; i < end; ++i) visit(i, SlotOf(plan, args, i));
  }
  return true;
}

// The updates that are dropped have a count too, after the last row's.
int64_t CountsBytes(const ScatterPlan& plan) { return (plan.rows + 1) * 8; }

bool CountUpdates(const ScatterPlan& plan, const KernelArgs& args, int64_t* counts,
                  Context& context) {
  std::fill_n(counts, plan.rows + 1, 0);
  return ForEachSlot(plan, args, context, [counts](int64_t, int64_t slot) { ++counts[slot]; });
}

// Lists the updates by slot, and in order within each. Returns false if the job is to stop.
bool SortBySlot(const ScatterPlan& plan, const KernelArgs& args, int64_t* order, Context& context) {
  if (IsWorthCounting(plan)) {
    int64_t* const next = order + plan.count;
    if (!CountUpdates(plan, args, next, context)) return false;
    std::exclusive_scan(next, next + plan.rows + 1, next, int64_t{0});
    return ForEachSlot(plan, args, context,
                       [=](int64_t i, int64_t slot) { order[next[slot]++] = i; });
  }
  const auto slot = [&](int64_t i) { return SlotOf(plan, args, i); };
  const int bits = std::bit_width<uint64_t>(plan.count);
  // Highway's sort needs one word for each, and its older versions start with a system call.
  if (plan.count < 256 || bits + std::bit_width<uint64_t>(plan.rows) > 63) {
    std::iota(order, order + plan.count, 0);
    std::sort(order, order + plan.count,
              [&](int64_t a, int64_t b) { return std::pair(slot(a), a) < std::pair(slot(b), b); });
    return true;
  }
  for (int64_t i = 0; i < plan.count; ++i) order[i] = slot(i) << bits | i;
  thread_local const hwy::Sorter sorter;
  sorter(order, plan.count, hwy::SortAscending());
  for (int64_t i = 0; i < plan.count; ++i) order[i] &= (int64_t{1} << bits) - 1;
  return true;
}

void ScatterSorted(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                   Context& context) {
  const auto slot = [&](int64_t i) { return SlotOf(plan, args, i); };
  auto* order = reinterpret_cast<int64_t*>(context.workspace());
  if (!SortBySlot(plan, args, order, context)) return;
  // A row belongs to the task that holds its first update.
  context.ParallelFor(plan.count, plan.row_length * 8 + 512, [&](int64_t i, int64_t end) {
    Scatterer scatterer(plan, args, layout);
    while (i > 0 && i < end && slot(order[i]) == slot(order[i - 1])) ++i;
    while (i < end && slot(order[i]) < plan.rows) {
      const int64_t first = i;
      while (i < plan.count && slot(order[i]) == slot(order[first])) ++i;
      scatterer.ApplyToOneRow(slot(order[first]), order + first, i - first, context);
    }
  });
}

// Turns the sums in `data` into means.
void DivideByCounts(const ScatterPlan& plan, const KernelArgs& args, const Layout& layout,
                    char* data, Context& context) {
  auto* counts = reinterpret_cast<int64_t*>(context.workspace() + layout.CountsOffset());
  if (!CountUpdates(plan, args, counts, context)) return;
  const int64_t row_bytes = plan.row_length * ElementBytes(layout.type);
  context.ParallelFor(plan.rows, 2 * row_bytes + 8, [&](int64_t begin, int64_t end) {
    simd::DivideRows(layout.type, counts + begin, plan.old_weight, end - begin, plan.row_length,
                     data + begin * row_bytes);
  });
}

void CastAll(DType from, const char* source, DType to, char* destination, int64_t count,
             Context& context) {
  context.ParallelFor(count, 6, [&](int64_t begin, int64_t end) {
    simd::Cast(from, source + begin * ElementBytes(from), to,
               destination + begin * ElementBytes(to), end - begin);
  });
}

}  // namespace

int64_t WorkspaceBytes(const ScatterPlan& plan, int threads) {
  const Layout layout(plan, threads);
  if (layout.sorted) return plan.count * 8 + (IsWorthCounting(plan) ? CountsBytes(plan) : 0);
  return layout.CountsOffset() + (plan.kind == ScatterKind::kMean ? CountsBytes(plan) : 0);
}

const char* Run(const ScatterPlan& plan, const KernelArgs& args, Context& context) {
  const Layout layout(plan, context.threads());
  if (layout.sorted) {
    ScatterSorted(plan, args, layout, context);
    return "simd.scatter_sorted";
  }
  char* output = static_cast<char*>(args.out[0]);
  char* data = layout.widened ? context.workspace() : output;
  if (layout.widened) CastAll(plan.type, output, layout.type, data, layout.elements, context);
  if (layout.copies > 1) {
    char* copies = context.workspace() + (layout.widened ? layout.data_bytes : 0);
    ScatterIntoCopies(plan, args, layout, data, copies, context);
  } else {
    ScatterIntoShares(plan, args, layout, data, context);
  }
  if (plan.kind == ScatterKind::kMean) DivideByCounts(plan, args, layout, data, context);
  if (layout.widened) CastAll(layout.type, data, plan.type, output, layout.elements, context);
  return layout.copies > 1 ? "simd.scatter_copies" : "simd.scatter_shares";
}

}  // namespace tensormill::cpu
