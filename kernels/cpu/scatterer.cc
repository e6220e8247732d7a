#include "kernels/cpu/scatterer.h"

#include <algorithm>
#include <array>

#include "kernels/core/convert.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/tile_io.h"
#include "kernels/ops/scatter/mean.h"

namespace tensormill::cpu {
namespace {

constexpr int64_t kWidenedElements = kTileBytes / sizeof(float);
constexpr int64_t kRowPiece = 2048;
constexpr int64_t kMinColumnShareBytes = 1024;
constexpr int64_t kMaxCopiedBytes = 1 << 20;
// What it costs to reach a row at all, as bytes moved.
constexpr int64_t kRowCostBytes = 32;

constexpr auto CountingUpTo(int64_t end) {
  std::array<uint32_t, Scatterer::kBatch> numbers{};
  for (int64_t i = 0; i < Scatterer::kBatch; ++i) numbers[i] = i % end;
  return numbers;
}
constexpr auto kInOrder = CountingUpTo(Scatterer::kBatch);
constexpr auto kInTurn = CountingUpTo(ScatterLayout::kSpareRows);

}  // namespace

ScatterLayout::ScatterLayout(const ScatterPlan& plan, int threads)
    : elements(plan.rows * plan.row_length) {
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
  if (row_shares > 1 && column_shares == 1 && plan.kind != ScatterKind::kNone) {
    spare_bytes = RoundUp(kSpareRows * row_bytes, 128);
  }
}

Scatterer::Scatterer(const ScatterPlan& plan, const KernelArgs& args, const ScatterLayout& layout,
                     Context& context)
    : plan_(plan),
      args_(args),
      layout_(layout),
      context_(context),
      combine_(simd::PickCombine(plan.kind, layout.type)) {}

// Calls body(updates, their slots).
template <typename Body>
void Scatterer::ForEachBatch(const Located& located, IndexRange columns, const Body& body) {
  const int64_t row_bytes = columns.size() * ElementBytes(layout_.type);
  const int64_t most = std::clamp<int64_t>(kPollBytes / row_bytes, 1, kBatch);
  for (int64_t done = 0; done < located.updates.size(); done += most) {
    const int64_t count = std::min(most, located.updates.size() - done);
    if (ShouldStopAfter(count, columns)) return;
    simd::Updates batch = UpdatesAt(located.updates.begin + done, count, columns);
    batch.upcoming = located.upcoming;
    body(batch, static_cast<const char*>(located.slots) + done * ElementBytes(plan_.slot_type));
  }
}

void Scatterer::Pick(const void* slots, IndexRange rows, int64_t except, simd::Updates& batch) {
  const int64_t picked = simd::PickSlots(slots, plan_.slot_type, batch.count,
                                         {rows.begin, rows.size(), except}, rows_, picks_);
  batch.rows = rows_;
  batch.picks = picked == batch.count ? nullptr : picks_;
  batch.count = picked;
}

void Scatterer::Apply(const Located& located, IndexRange rows, IndexRange columns, char* data,
                      int64_t hot) {
  data += (rows.begin * plan_.row_length + columns.begin) * ElementBytes(layout_.type);
  const bool takes_all =
      rows.size() == plan_.rows && plan_.slot_type == DType::kUInt32 && !plan_.drops && hot < 0;
  ForEachBatch(located, columns, [&](simd::Updates& batch, const void* slots) {
    batch.rows = static_cast<const uint32_t*>(slots);
    if (!takes_all) Pick(slots, rows, hot, batch);
    Combine(batch, data);
  });
}

void Scatterer::ApplyToSpares(const Located& located, int64_t hot, char* spares) {
  ForEachBatch(located, {0, plan_.row_length}, [&](simd::Updates& batch, const void* slots) {
    Pick(slots, {hot, hot + 1}, -1, batch);
    batch.rows = kInTurn.data();
    batch.upcoming = static_cast<const char*>(slots);
    Combine(batch, spares);
  });
}

void Scatterer::ApplyToOneRow(int64_t slot, const int64_t* order, int64_t count) {
  for (int64_t first = 0; first < plan_.row_length; first += kRowPiece) {
    const IndexRange columns{first, std::min(first + kRowPiece, plan_.row_length)};
    char* place = static_cast<char*>(args_.out[0]) +
                  (slot * plan_.row_length + first) * ElementBytes(plan_.type);
    if (IsFloat(plan_.type)) {
      ApplyToFloats(place, columns, order, count);
    } else {
      AverageIntegers(place, columns, order, count);
    }
  }
}

void Scatterer::ApplyToFloats(char* place, IndexRange columns, const int64_t* order,
                              int64_t count) {
  alignas(64) char row[kRowPiece * sizeof(double)];
  simd::Cast(plan_.type, place, layout_.type, row, columns.size());
  for (int64_t i = 0; i < count && !ShouldStopAfter(1, columns); ++i) {
    Combine(UpdatesAt(order[i], 1, columns), row);
  }
  if (plan_.kind == ScatterKind::kMean) {
    simd::DivideRows(layout_.type, &count, plan_.old_weight, 1, columns.size(), row);
  }
  simd::Cast(layout_.type, row, plan_.type, place, columns.size());
}

void Scatterer::AverageIntegers(char* place, IndexRange columns, const int64_t* order,
                                int64_t count) {
  const DType type = plan_.type;
  const auto load = [type](const char* values, int64_t i) {
    const auto bits = LoadAs<uint64_t>(type, values, i);
    return IsSigned(type) ? Int128{static_cast<int64_t>(bits)} : Int128{bits};
  };
  constexpr int64_t kAhead = 16;
  Int128 sums[kRowPiece];
  for (int64_t j = 0; j < columns.size(); ++j) sums[j] = load(place, j);
  for (int64_t i = 0; i < count; ++i) {
    if (ShouldStopAfter(1, columns)) return;
    __builtin_prefetch(UpdatesAt(order[std::min(i + kAhead, count - 1)], 1, columns).values);
    const char* update = UpdatesAt(order[i], 1, columns).values;
    for (int64_t j = 0; j < columns.size(); ++j) sums[j] += load(update, j * plan_.element_stride);
  }
  for (int64_t j = 0; j < columns.size(); ++j) {
    StoreBits(ElementBytes(type), place, j, FlooredMeanBits(sums[j], count + plan_.old_weight));
  }
}

// One row can have all the updates.
bool Scatterer::ShouldStopAfter(int64_t updates, IndexRange columns) {
  unpolled_bytes_ += updates * (columns.size() * 4 + kRowCostBytes);
  if (unpolled_bytes_ < kPollBytes) return false;
  if (context_.ShouldStop()) return true;
  unpolled_bytes_ = 0;
  return false;
}

simd::Updates Scatterer::UpdatesAt(int64_t first, int64_t count, IndexRange columns) const {
  const int64_t offset = first * plan_.update_stride + columns.begin * plan_.element_stride;
  return {.rows = kInTurn.data(),
          .count = count,
          .values = static_cast<const char*>(args_.in[1]) + offset * ElementBytes(plan_.type),
          .length = columns.size(),
          .update_stride = plan_.update_stride,
          .element_stride = plan_.element_stride};
}

void Scatterer::Combine(const simd::Updates& batch, char* data) {
  if (!layout_.widened) return combine_(batch, data, plan_.row_length);
  CombineWidened(batch, data);
}

void Scatterer::CombineWidened(const simd::Updates& batch, char* data) {
  alignas(64) uint16_t halves[kWidenedElements];
  alignas(64) float floats[kWidenedElements];
  for (int64_t column = 0; column < batch.length; column += kWidenedElements) {
    const int64_t length = std::min(kWidenedElements, batch.length - column);
    const char* values = batch.values + column * batch.element_stride * 2;
    const int64_t most = std::min(kWidenedElements / length, kBatch);
    for (int64_t first = 0; first < batch.count; first += most) {
      const int64_t count = std::min(most, batch.count - first);
      const int64_t run = batch.element_stride == 1 ? length : 1;
      const bool dense = batch.picks == nullptr && run == length && batch.update_stride == length;
      const simd::Places places{(batch.picks != nullptr ? batch.picks : kInOrder.data()) + first,
                                DType::kUInt32, count, batch.update_stride * 2};
      for (int64_t j = 0; j < length && !dense; j += run) {
        simd::GatherRuns(values + j * batch.element_stride * 2, places, run * 2,
                         reinterpret_cast<char*>(halves + j), length * 2);
      }
      simd::Cast(plan_.type, dense ? static_cast<const void*>(values + first * length * 2) : halves,
                 DType::kFloat32, floats, count * length);
      combine_({batch.rows + first, nullptr, count, reinterpret_cast<const char*>(floats), length,
                length, 1, batch.upcoming},
               data + column * sizeof(float), plan_.row_length);
    }
  }
}

}  // namespace tensormill::cpu
