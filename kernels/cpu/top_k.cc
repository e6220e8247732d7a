// TopK, on keys. Rows that are short, or that lie side by side in memory, are ranked by insertion,
// one in each lane. Any other row is filtered against the k-th best key so far, and only what
// passes is sorted; if there are too few rows for the threads, each is cut into parts whose winners
// meet.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iterator>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/keys.h"
#include "kernels/cpu/simd/select.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum TopKPlan::Tensor;
using simd::Selector;

constexpr int64_t kTileKeys = 8192;
// Beyond this many comparisons a row, filtering and sorting beats insertion.
constexpr int64_t kMaxInsertionSteps = 768;
constexpr int64_t kStackCandidateBytes = 96 << 10;
constexpr int64_t kMinPartElements = 32 << 10;
constexpr int64_t kBlocksBetweenPolls = 64;

bool RanksSideBySide(const TopKPlan& plan, int threads) {
  if (ElementBytes(plan.input_type) == 8 || plan.length > INT32_MAX ||
      plan.k > simd::kMaxColumnRanks)
    return false;
  if (plan.k * plan.length <= kMaxInsertionSteps) return plan.rows.Count() >= 8;
  return std::abs(plan.rows.InnerStride(kInput)) < std::abs(plan.input_stride) &&
         plan.rows.InnerSize() >= 8 && plan.rows.Count() >= 16 * threads;
}

struct Layout {
  Layout(const TopKPlan& plan, int threads)
      : rows(plan.rows.Count()),
        wide(ElementBytes(plan.input_type) == 8 || plan.length > UINT32_MAX),
        side_by_side(RanksSideBySide(plan, threads)) {
    if (side_by_side) return;
    if (rows < 2 * threads && threads > 1) {
      const int64_t most = plan.length / std::max(kMinPartElements, 16 * plan.k);
      parts = std::clamp<int64_t>(most, 1, CeilDiv(4 * threads, rows));
    }
    candidate_bytes = Selector::StorageBytes(wide, plan.k, plan.length);
    if (parts > 1) {
      storages = rows * parts;
    } else if (candidate_bytes > kStackCandidateBytes) {
      storages = std::min<int64_t>(rows, threads);
    }
  }

  int64_t rows;
  bool wide;  // whether keys take 64 bits
  bool side_by_side;
  int64_t parts = 1;
  int64_t candidate_bytes = 0;
  int64_t storages = 0;  // of candidates, in the workspace
};

class Ranker {
 public:
  Ranker(const TopKPlan& plan, const KernelArgs& args, const Layout& layout)
      : plan_(plan),
        args_(args),
        bytes_(ElementBytes(plan.input_type)),
        wide_(layout.wide),
        rule_(simd::Ranking(plan.input_type, plan.smallest, !plan.smallest)) {}

  void RankSideBySide(const Tile& rows, Context& context) {
    const Strides strides = plan_.rows.strides[kInput];
    const char* data = Input(rows.Offset(strides));
    simd::ColumnRanks ranks(rows.count, plan_.k, plan_.last_tie);
    const auto offer = [&](int64_t first, int64_t count) {
      Box box(bytes_);
      rows.AddPacking(strides, 1, box);
      box.Add(count, plan_.input_stride, rows.count);
      box.Copy(data + first * plan_.input_stride * bytes_, packed_);
      ranks.Offer(static_cast<const int32_t*>(Keys(packed_, count * rows.count)), count, first);
    };
    if (!ForBlocks(0, plan_.length, kTileKeys / rows.count, context, offer)) return;

    auto* starts = reinterpret_cast<int64_t*>(packed_);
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
        for (int64_t i = 0, n = rows.count; i < n; ++i)
          offsets[i] = starts[i] + positions[i] * stride;
        simd::GatherRuns(data, {offsets, DType::kInt64, rows.count, bytes}, bytes, results, bytes);
      }
      Box box(bytes);
      rows.AddUnpacking(plan_.rows.strides[kOutput], 1, box);
      box.Add(plan_.k, rows.count, plan_.output_stride);
      box.Copy(keys_, static_cast<char*>(args_.out[output]) +
                          rows.Offset(plan_.rows.strides[kOutput]) * bytes);
    }
  }

  // Ranks rows [begin, end) one by one.
  void RankRows(int64_t begin, int64_t end, void* storage, Context& context) {
    for (int64_t row = begin; row < end && !context.stopped();) {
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
        if (Offer(data, group > 1 ? 1 : plan_.input_stride, 0, plan_.length, selector, context)) {
          Write(row, selector);
        }
      }
    }
  }

  // Leaves the best k of positions [begin, end) at the start of `storage`.
  void RankPart(int64_t row, int64_t begin, int64_t end, void* storage, Context& context) {
    Selector selector = MakeSelector(storage);
    if (Offer(Row(row), plan_.input_stride, begin, end, selector, context)) selector.Sort();
  }

  void JoinParts(int64_t row, char* storage, const Layout& layout) {
    Selector selector = MakeSelector(storage);
    for (int64_t part = 0; part < layout.parts; ++part) {
      selector.AddWinners(storage + part * layout.candidate_bytes);
    }
    Write(row, selector);
  }

 private:
  const char* Input(int64_t offset) const {
    return static_cast<const char*>(args_.in[0]) + offset * bytes_;
  }
  const char* Row(int64_t row) const { return Input(plan_.rows.Offset(kInput, row)); }
  Selector MakeSelector(void* storage) const { return {wide_, plan_.k, plan_.last_tie, storage}; }

  const void* Keys(const void* elements, int64_t count) {
    if (plan_.input_type == DType::kBool) {
      simd::Cast(DType::kBool, elements, DType::kUInt8, narrow_, count);
      elements = narrow_;
    }
    const DType made = simd::KeyType(plan_.input_type);
    const DType wanted = wide_ ? DType::kInt64 : DType::kInt32;
    simd::MakeKeys(rule_, elements, made == wanted ? keys_ : narrow_, count);
    if (made != wanted) simd::Cast(made, narrow_, wanted, keys_, count);
    return keys_;
  }

  // Covers positions [begin, end), those that win ties first. Returns false if the job is to stop.
  bool ForBlocks(int64_t begin, int64_t end, int64_t size, Context& context,
                 absl::FunctionRef<void(int64_t first, int64_t count)> body) const {
    const int64_t blocks = CeilDiv(end - begin, size);
    for (int64_t i = 0; i < blocks; ++i) {
      if ((i + 1) % kBlocksBetweenPolls == 0 && context.ShouldStop()) return false;
      const int64_t first = begin + (plan_.last_tie ? blocks - 1 - i : i) * size;
      body(first, std::min(size, end - first));
    }
    return true;
  }

  bool Offer(const char* data, int64_t stride, int64_t begin, int64_t end, Selector& selector,
             Context& context) {
    return ForBlocks(begin, end, Selector::kBlock, context, [&](int64_t first, int64_t count) {
      const char* elements = data + first * stride * bytes_;
      if (stride != 1) {
        Box box(bytes_);
        box.Add(count, stride, 1);
        box.Copy(elements, packed_);
        elements = packed_;
      }
      selector.Offer(Keys(elements, count), count, first);
    });
  }

  void Write(int64_t row, Selector& selector) {
    selector.Sort();
    const int64_t start = plan_.rows.Offset(kOutput, row);
    const int64_t stride = plan_.output_stride;
    auto* positions = reinterpret_cast<int64_t*>(keys_);
    constexpr int64_t kMost = kTileBytes / sizeof(int64_t);
    for (int64_t first = 0; first < plan_.k; first += kMost) {
      const int64_t count = std::min(kMost, plan_.k - first);
      selector.ListPositions(first, count, positions);
      if (args_.out[0] != nullptr) {
        TileWriter(static_cast<char*>(args_.out[0]) + start * ElementBytes(plan_.index_type),
                   plan_.index_type, &stride)
            .Write({1, count, {first}, {count}}, DType::kInt64, positions);
      }
      if (args_.out[1] != nullptr) {
        simd::GatherRuns(
            Row(row), {positions, DType::kInt64, count, plan_.input_stride * bytes_}, bytes_,
            static_cast<char*>(args_.out[1]) + (start + first * stride) * bytes_, stride * bytes_);
      }
    }
  }

  const TopKPlan& plan_;
  const KernelArgs& args_;
  const int bytes_;
  const bool wide_;
  const simd::KeyRule rule_;
  alignas(64) char packed_[kTileKeys * 8];
  alignas(64) char narrow_[kTileKeys * 4 + 64];
  alignas(64) char keys_[kTileKeys * 8];
};

void RankInParts(const TopKPlan& plan, const KernelArgs& args, const Layout& layout,
                 Context& context) {
  const int64_t parts = layout.parts;
  context.ParallelFor(layout.storages, plan.length / parts * 8, [&](int64_t begin, int64_t end) {
    Ranker ranker(plan, args, layout);
    for (int64_t item = begin; item < end; ++item) {
      ranker.RankPart(item / parts, PartBegin(plan.length, parts, item % parts),
                      PartBegin(plan.length, parts, item % parts + 1),
                      context.workspace() + item * layout.candidate_bytes, context);
    }
  });
  if (context.stopped()) return;
  context.ParallelFor(layout.rows, plan.k * parts * 64, [&](int64_t begin, int64_t end) {
    Ranker ranker(plan, args, layout);
    for (int64_t row = begin; row < end; ++row) {
      ranker.JoinParts(row, context.workspace() + row * parts * layout.candidate_bytes, layout);
    }
  });
}

}  // namespace

int64_t WorkspaceBytes(const TopKPlan& plan, int threads) {
  const Layout layout(plan, threads);
  return layout.storages * layout.candidate_bytes;
}

const char* Run(const TopKPlan& plan, const KernelArgs& args, Context& context) {
  const Layout layout(plan, context.threads());
  const int64_t row_bytes = plan.length * 8 + plan.k * 64;
  if (layout.side_by_side) {
    // Dense rows are read whole, and others in wide strips.
    const int64_t wanted =
        plan.input_stride == 1 ? kTileKeys / plan.length : layout.rows / context.threads();
    const int64_t most = simd::ColumnRanks::kCapacity / (plan.k + 1) / 16 * 16;
    const Tiling tiling = Tiling(plan.rows).Grow(std::clamp<int64_t>(wanted, 16, most));
    const int64_t tile_bytes = tiling.tile_elements() * row_bytes;
    context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
      Ranker ranker(plan, args, layout);
      tiling.ForEach(begin, end, [&](const Tile& rows) { ranker.RankSideBySide(rows, context); });
    });
    return "simd.top_k_insertion";
  }

  if (layout.parts > 1) {
    RankInParts(plan, args, layout, context);
  } else if (layout.storages == 0) {
    context.ParallelFor(layout.rows, row_bytes + 1024, [&](int64_t begin, int64_t end) {
      alignas(64) char storage[kStackCandidateBytes];
      Ranker(plan, args, layout).RankRows(begin, end, storage, context);
    });
  } else {
    // Each storage takes rows until none is left.
    std::atomic<int64_t> next = 0;
    context.ParallelFor(layout.storages, kMinParallelBytes, [&](int64_t index, int64_t) {
      Ranker ranker(plan, args, layout);
      for (int64_t row = next++; row < layout.rows && !context.ShouldStop(); row = next++) {
        ranker.RankRows(row, row + 1, context.workspace() + index * layout.candidate_bytes,
                        context);
      }
    });
  }
  return "simd.top_k_filter";
}

}  // namespace tensormill::cpu
