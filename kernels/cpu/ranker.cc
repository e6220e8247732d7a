#include "kernels/cpu/ranker.h"

#include <algorithm>
#include <iterator>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum TopKPlan::Tensor;
using simd::Selector;

constexpr int64_t kBlocksBetweenPolls = 64;

}  // namespace

Ranker::Ranker(const TopKPlan& plan, LazyTensor* lazy, const KernelArgs& args,
               const RankingLayout& layout, Context& context)
    : plan_(plan),
      args_(args),
      layout_(layout),
      context_(context),
      bytes_(ElementBytes(plan.input_type)),
      rule_(simd::Ranking(plan.input_type, plan.smallest, !plan.smallest)),
      lazy_(lazy) {}

void Ranker::RankSideBySide(const Tile& rows) {
  const Strides strides = plan_.rows.strides[kInput];
  const int64_t origin = rows.Offset(strides);
  simd::ColumnRanks ranks(rows.count, plan_.k, plan_.last_tie);
  const auto offer = [&](int64_t first, int64_t count) {
    Box box(bytes_);
    rows.AddPacking(lazy_ != nullptr ? &count : strides, 1, box);
    box.Add(count, plan_.input_stride, rows.count);
    box.Copy(lazy_ != nullptr ? lazy_->Read({origin + first, count, rows.count, plan_.length})
                              : Input(origin + first * plan_.input_stride),
             packed_);
    ranks.Offer(static_cast<const int32_t*>(Keys(packed_, count * rows.count)), count, first);
  };
  if (!ForBlocks(0, plan_.length, kTileKeys / rows.count, offer)) return;

  auto* starts = reinterpret_cast<int64_t*>(packed_);
  auto* wide_keys = starts + rows.count;
  auto* offsets = reinterpret_cast<int64_t*>(narrow_);
  if (args_.out[1] != nullptr) rows.ListOffsets(strides, starts);
  for (int output = 0; output < 2; ++output) {
    if (args_.out[output] == nullptr) continue;
    const int bytes = output == 0 ? ElementBytes(plan_.index_type) : bytes_;
    for (int64_t rank = 0; rank < plan_.k; ++rank) {
      const int32_t* positions = ranks.Positions(rank);
      char* results = keys_ + rank * rows.count * bytes;
      if (output == 0) {
        simd::Cast(DType::kInt32, positions, plan_.index_type, results, rows.count);
        continue;
      }
      const int64_t stride = plan_.input_stride;
      for (int64_t i = 0, n = rows.count; i < n; ++i) {
        offsets[i] = origin + starts[i] + positions[i] * stride;
      }
      if (lazy_ != nullptr) {
        std::copy_n(ranks.Keys(rank), rows.count, wide_keys);
        lazy_->Recall(offsets, wide_keys, rule_, rows.count, results);
      } else {
        simd::GatherRuns(Input(0), {offsets, DType::kInt64, rows.count, bytes}, bytes, results,
                         bytes);
      }
    }
    Box box(bytes);
    rows.AddUnpacking(plan_.rows.strides[kOutput], 1, box);
    box.Add(plan_.k, rows.count, plan_.output_stride);
    box.Copy(keys_, static_cast<char*>(args_.out[output]) +
                        rows.Offset(plan_.rows.strides[kOutput]) * bytes);
  }
}

void Ranker::RankRows(int64_t begin, int64_t end, char* storage) {
  for (; lazy_ != nullptr && begin < end && !context_.stopped(); begin += layout_.group) {
    FilterLazily(begin, 0, plan_.length, storage, layout_.candidate_bytes,
                 [&](int64_t row, Selector& selector) { Write(row, selector); });
  }
  for (int64_t row = begin; row < end && !context_.stopped();) {
    // Rows with gaps usually share cache lines with their neighbours, so those are packed too.
    int64_t group = 1;
    if (plan_.input_stride != 1) {
      const int64_t neighbours = plan_.rows.InnerSize() - row % plan_.rows.InnerSize();
      group =
          std::min<int64_t>({end - row, neighbours, std::ssize(packed_) / bytes_ / plan_.length});
    }
    if (group > 1) {
      Box box(bytes_);
      box.Add(plan_.length, plan_.input_stride, 1);
      box.Add(group, plan_.rows.InnerStride(kInput), plan_.length);
      box.Copy(Row(row), packed_);
    }
    for (int64_t i = 0; i < std::max<int64_t>(group, 1); ++i, ++row) {
      Selector selector = MakeSelector(storage);
      const char* data = group > 1 ? packed_ + i * plan_.length * bytes_ : Row(row);
      if (Offer(data, group > 1 ? 1 : plan_.input_stride, 0, plan_.length, selector)) {
        Write(row, selector);
      }
    }
  }
}

void Ranker::RankPart(int64_t first_row, int64_t part, char* storages) {
  const int64_t begin = PartBegin(plan_.length, layout_.parts, part);
  const int64_t end = PartBegin(plan_.length, layout_.parts, part + 1);
  char* storage = storages + (first_row * layout_.parts + part) * layout_.candidate_bytes;
  if (lazy_ != nullptr) {
    return FilterLazily(first_row, begin, end, storage, layout_.parts * layout_.candidate_bytes,
                        [](int64_t /*row*/, Selector& selector) { selector.Sort(); });
  }
  Selector selector = MakeSelector(storage);
  if (Offer(Row(first_row), plan_.input_stride, begin, end, selector)) selector.Sort();
}

void Ranker::JoinParts(int64_t row, char* storages) {
  char* storage = storages + row * layout_.parts * layout_.candidate_bytes;
  Selector selector = MakeSelector(storage);
  for (int64_t part = 0; part < layout_.parts; ++part) {
    selector.AddWinners(storage + part * layout_.candidate_bytes);
  }
  Write(row, selector);
}

void Ranker::List(int64_t row, int64_t begin, int64_t end, char* storage) {
  Selector all(layout_.wide, plan_.length, plan_.last_tie,
               storage + begin * (layout_.wide ? 16 : 8));
  Offer(Row(row), plan_.input_stride, begin, end, all);
}

void Ranker::SortAndWrite(int64_t row, int64_t begin, int64_t end, char* storage) {
  if (begin >= std::min(end, plan_.k)) return;
  Selector part(layout_.wide, end - begin, plan_.last_tie,
                storage + begin * (layout_.wide ? 16 : 8));
  part.AddStored();
  Write(row, part, begin, std::min(end, plan_.k) - begin);
}

const char* Ranker::Input(int64_t offset) const {
  return static_cast<const char*>(args_.in[0]) + offset * bytes_;
}

const char* Ranker::Row(int64_t row) const { return Input(plan_.rows.Offset(kInput, row)); }

Selector Ranker::MakeSelector(void* storage) const {
  return {layout_.wide, plan_.k, plan_.last_tie, storage};
}

const void* Ranker::Keys(const void* elements, int64_t count) {
  if (plan_.input_type == DType::kBool) {
    simd::Cast(DType::kBool, elements, DType::kUInt8, narrow_, count);
    elements = narrow_;
  }
  const DType made = simd::KeyType(plan_.input_type);
  const DType wanted = layout_.wide ? DType::kInt64 : DType::kInt32;
  simd::MakeKeys(rule_, elements, made == wanted ? keys_ : narrow_, count);
  if (made != wanted) simd::Cast(made, narrow_, wanted, keys_, count);
  return keys_;
}

void Ranker::OfferBlock(const void* elements, int64_t count, int64_t first, Selector& selector) {
  if (plan_.input_type != DType::kFloat32 ||
      !selector.OfferFloats(rule_, static_cast<const float*>(elements), count, first)) {
    selector.Offer(Keys(elements, count), count, first);
  }
}

// Covers positions [begin, end), those that win ties first. Returns false if the job is to stop.
bool Ranker::ForBlocks(int64_t begin, int64_t end, int64_t size,
                       absl::FunctionRef<void(int64_t first, int64_t count)> body) const {
  const int64_t blocks = CeilDiv(end - begin, size);
  for (int64_t i = 0; i < blocks; ++i) {
    const bool polls = layout_.group > 1 || (i + 1) % kBlocksBetweenPolls == 0;
    if (polls && context_.ShouldStop()) return false;
    const int64_t first = begin + (plan_.last_tie ? blocks - 1 - i : i) * size;
    body(first, std::min(size, end - first));
  }
  return true;
}

bool Ranker::Offer(const char* data, int64_t stride, int64_t begin, int64_t end,
                   Selector& selector) {
  return ForBlocks(begin, end, layout_.block, [&](int64_t first, int64_t count) {
    const char* elements = data + first * stride * bytes_;
    if (stride != 1) {
      Box box(bytes_);
      box.Add(count, stride, 1);
      box.Copy(elements, packed_);
      elements = packed_;
    }
    OfferBlock(elements, count, first, selector);
  });
}

// Offers positions [begin, end) of a group's rows to a selector each, whose storages are `pitch`
// bytes apart.
void Ranker::FilterLazily(int64_t first_row, int64_t begin, int64_t end, char* storage,
                          int64_t pitch, absl::FunctionRef<void(int64_t, Selector&)> finish) {
  const int64_t rows = std::min(layout_.group, plan_.rows.Count() - first_row);
  absl::InlinedVector<Selector, RankingLayout::kMaxGroup> selectors;
  for (int64_t row = 0; row < rows; ++row) selectors.push_back(MakeSelector(storage + row * pitch));
  const auto offer = [&](int64_t first, int64_t count) {
    const char* tile = lazy_->Read({first_row * plan_.length + first, count, rows, plan_.length});
    for (int64_t row = 0; row < rows; ++row) {
      OfferBlock(tile + row * count * bytes_, count, first, selectors[row]);
    }
  };
  if (!ForBlocks(begin, end, layout_.block, offer)) return;
  for (int64_t row = 0; row < rows; ++row) finish(first_row + row, selectors[row]);
}

void Ranker::Write(int64_t row, Selector& selector, int64_t first_rank, int64_t ranks) {
  selector.Sort();
  const int64_t stride = plan_.output_stride;
  const int64_t start = plan_.rows.Offset(kOutput, row) + first_rank * stride;
  constexpr int64_t kMost = kTileBytes / sizeof(int64_t);
  auto* positions = reinterpret_cast<int64_t*>(keys_);
  for (int64_t first = 0; first < ranks; first += kMost) {
    const int64_t count = std::min(kMost, ranks - first);
    selector.ListPositions(first, count, positions);
    if (args_.out[0] != nullptr) {
      TileWriter(static_cast<char*>(args_.out[0]) + start * ElementBytes(plan_.index_type),
                 plan_.index_type, &stride)
          .Write({1, count, {first}, {count}}, DType::kInt64, positions);
    }
    if (args_.out[1] == nullptr) continue;
    char* values = static_cast<char*>(args_.out[1]) + (start + first * stride) * bytes_;
    if (lazy_ != nullptr) {
      for (int64_t i = 0; i < count; ++i) positions[i] += row * plan_.length;
      selector.ListKeys(first, count, positions + kMost);
      lazy_->Recall(positions, positions + kMost, rule_, count, values);
    } else {
      simd::GatherRuns(Row(row), {positions, DType::kInt64, count, plan_.input_stride * bytes_},
                       bytes_, values, stride * bytes_);
    }
  }
}

}  // namespace tensormill::cpu
