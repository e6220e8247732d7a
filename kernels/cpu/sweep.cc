#include "kernels/cpu/sweep.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "kernels/cpu/fused/lazy_tensor.h"
#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

using simd::kMaxFoldRows;
using simd::kMaxFoldStates;
using simd::kMaxVectorBytes;
using simd::Matrix;
using simd::States;

constexpr int64_t kPackedBytes = 16 << 10;
// A shorter row is cheaper to transpose than to fold across a vector's lanes.
constexpr int64_t kLongRowElements = 32;
// Unless it fills most of a vector, and no position has to be found.
constexpr int64_t kFullRowBytes = 48;
// The least that is worth reading in place: in a row, and in a tile.
constexpr int64_t kDirectRowBytes = kMaxVectorBytes;
constexpr int64_t kDirectTileBytes = 2 << 10;
constexpr int64_t kColumnRunBytes = 4 << 10;
// Each tile is read as four streams, which the hardware follows better the longer they are.
constexpr int64_t kMinRowTileBytes = 128 << 10;
constexpr int64_t kMaxRowTileBytes = 1 << 20;
constexpr int64_t kProducedColumns = 1024;
constexpr int64_t kItemsPerThread = 8;
// A part is long enough that its states are small beside its input.
constexpr int64_t kLeastPartRows = 64;
constexpr int64_t kPollBytes = 1 << 20;

int64_t Distance(int64_t stride) { return stride == 0 ? INT64_MAX : std::abs(stride); }

// Narrow columns are laid side by side up to this width.
int64_t WidenedElements(const simd::Fold& fold) {
  return ElementBytes(fold.type) == 1 ? 2048 : 512;
}

struct StateBuffer {
  States states() { return {{planes[0], planes[1]}}; }

  alignas(64) char planes[2][kMaxFoldStates * simd::kMaxStateBytes];
};

}  // namespace

int64_t Sweep::ElementCostBytes() const {
  return fused_ != nullptr ? LazyTiles(*fused_).element_bytes : ElementBytes(input_type_);
}

void Sweep::ChooseTiles(const Side& kept, int threads) {
  const Side reduced{reduced_.Count(), reduced_.InnerSize(), reduced_.InnerStride(0)};
  const int64_t bytes = std::max(ElementBytes(input_type_), ElementBytes(fold_.type));
  const int64_t packed = kPackedBytes / bytes;
  // What is read in place has no limit, unless it must first be computed.
  const int64_t most = fused_ != nullptr ? LazyTiles(*fused_).elements : INT64_MAX;
  const int64_t longest_run = fused_ != nullptr ? LazyTiles(*fused_).run : INT64_MAX;
  const int64_t items = threads == 1 ? 1 : kItemsPerThread * threads;
  const auto in_place = [&](const Side& minor, const Side& major) {
    return input_type_ == fold_.type && minor.inner_stride == 1 &&
           minor.inner_size * bytes >= kDirectRowBytes &&
           minor.inner_size * bytes >= kDirectTileBytes / major.inner_size;
  };

  const bool kept_inside =
      kept.count > 1 && Distance(kept.inner_stride) < Distance(reduced.inner_stride);
  const bool wide = kept.inner_size >= kLongRowElements;
  const bool full_rows = !fold_.has_positions && reduced.inner_stride == 1 && bytes >= 4 &&
                         reduced.inner_size * bytes >= kFullRowBytes;
  const bool short_rows = reduced.count < (kept_inside ? 4 : 1) * kLongRowElements && !full_rows;
  if (kept_inside && kept.inner_size <= 4 * kLongRowElements && !fold_.has_positions &&
      input_type_ == fold_.type && kept.inner_stride == 1 &&
      reduced.inner_stride == kept.inner_size &&
      reduced.inner_size * kept.inner_size >= 4 * WidenedElements(fold_)) {
    form_ = Form::kNarrowColumns;
    kept_tiles_.Grow(kept.inner_size);
    const int64_t side_by_side = std::bit_floor<uint64_t>(WidenedElements(fold_) / kept.inner_size);
    reduced_tiles_.Grow(
        std::min({reduced.inner_size, side_by_side * kMaxFoldRows, most / kept.inner_size}));
  } else if ((kept_inside && wide) || (short_rows && kept.count > reduced.count)) {
    form_ = Form::kColumns;
    if (in_place(kept, reduced)) {
      // Many rows can be cut into parts instead, which keeps each read long.
      const bool many_rows = reduced.count >= items * kLeastPartRows / 4;
      // Otherwise every thread gets as many tiles, however few that is.
      const int64_t each = std::clamp<int64_t>(kept.count * bytes / (2 * kColumnRunBytes) / threads,
                                               1, items / threads);
      const int64_t share =
          many_rows ? kept.count : RoundUp(CeilDiv(kept.count, each * threads), 64);
      const bool produces = fused_ != nullptr && fused_->producer != FusedPlan::Producer::kNone;
      kept_tiles_.Grow(
          std::min({kept.inner_size, kMaxFoldStates, std::max(share, kColumnRunBytes / 2 / bytes),
                    longest_run, produces ? kProducedColumns : INT64_MAX}));
      // Each tile's states are merged, which costs as much as several rows do.
      const int64_t rows =
          fused_ != nullptr
              ? LazyTiles::kMaxElements / kept_tiles_.tile_elements()
              : std::max(reduced.count / CeilDiv(items, kept_tiles_.count()), kLeastPartRows);
      reduced_tiles_.Grow(std::min({reduced.inner_size, kMaxFoldRows, rows}));
    } else {
      const int64_t rows = std::min(reduced.count, kept_inside && wide ? 8 : kLongRowElements);
      kept_tiles_.Grow(std::min(packed / rows, kMaxFoldStates));
      reduced_tiles_.Grow(std::min(packed / kept_tiles_.tile_elements(), kMaxFoldRows));
    }
  } else if (in_place(reduced, kept)) {
    const int64_t elements =
        std::min(most, std::clamp(kept.count * reduced.count / items * 2, kMinRowTileBytes / bytes,
                                  kMaxRowTileBytes / bytes));
    reduced_tiles_.Grow(std::min({reduced.inner_size, elements, longest_run}));
    // A row that is left over from the fours is cut into streams of its own, which are short.
    const int64_t rows = std::max<int64_t>(elements / reduced_tiles_.tile_elements() / 4 * 4, 1);
    kept_tiles_.Grow(std::min({kept.inner_size, rows, kMaxFoldStates}));
  } else {
    // Neighbours that share cache lines are packed together.
    const bool interleaved =
        reduced_.rank > 1 && reduced.inner_size < kLongRowElements &&
        Distance(kept.inner_stride) < Distance(reduced_.strides[0][reduced_.rank - 2]);
    if (kept_inside || interleaved) kept_tiles_.Grow(std::min(kept.inner_size, kLongRowElements));
    reduced_tiles_.Grow(packed / kept_tiles_.tile_elements());
    kept_tiles_.Grow(std::min(packed / reduced_tiles_.tile_elements(), kMaxFoldStates));
  }

  if (fused_ != nullptr && LazyTiles(*fused_).needs_whole_rows) return;
  if (kept.count * reduced.count >= kMinParallelBytes / std::max(bytes, ElementCostBytes())) {
    const int64_t parts = std::min(reduced_tiles_.count(), reduced.count / kLeastPartRows);
    parts_ = std::max<int64_t>(std::min(CeilDiv(items, kept_tiles_.count()), parts), 1);
  }
}

// Folds tiles on one thread.
class Sweep::Worker {
 public:
  Worker(const Sweep& sweep, const KernelArgs& args, LazyTensor* lazy, Context& context)
      : sweep_(sweep),
        fold_(sweep.fold_),
        input_(static_cast<const char*>(args.in[0])),
        bytes_(ElementBytes(sweep.input_type_)),
        cost_bytes_(sweep.ElementCostBytes()),
        context_(context),
        kept_strides_(sweep.kept_strides_),
        reduced_strides_(sweep.reduced_.strides[0]),
        lazy_(lazy) {}

  LazyTensor* lazy() const { return lazy_; }

  // Sets `totals` to the fold of reduced tiles [begin, end). Returns false if the job is to stop.
  bool Fold(const Tile& kept, int64_t begin, int64_t end, States totals) {
    const Tiling& tiles = sweep_.reduced_tiles_;
    Tile reduced = tiles.At(begin);
    int64_t position = 0;
    for (int axis = 0; axis < reduced.rank; ++axis) {
      position = position * sweep_.reduced_.sizes[axis] + reduced.origin[axis];
    }
    const int64_t first = kept.Offset(sweep_.kept_strides_);
    for (int64_t index = begin; index < end; ++index, tiles.Advance(reduced)) {
      const States states = index == begin ? totals : partial_.states();
      const int64_t offset = first + reduced.Offset(sweep_.reduced_.strides[0]);
      const char* data =
          lazy_ != nullptr ? Compute(offset, kept, reduced) : input_ + offset * bytes_;
      if (sweep_.form_ == Form::kNarrowColumns) {
        FoldNarrowColumns(data, kept, reduced, states);
      } else {
        FoldTile(sweep_.form_, data, kept, reduced, position, states);
      }
      if (index != begin) fold_.merge(fold_, totals, states, kept.count);
      position += reduced.count;
      unpolled_bytes_ += kept.count * reduced.count * cost_bytes_;
      if (unpolled_bytes_ < kPollBytes) continue;
      unpolled_bytes_ = 0;
      if (context_.ShouldStop()) return false;
    }
    return true;
  }

 private:
  // Gives the tile as a dense (outer, length, inner), and sets the strides to suit.
  const char* Compute(int64_t offset, const Tile& kept, const Tile& reduced) {
    const FusedPlan& plan = *sweep_.fused_;
    const int64_t inner = plan.inner == 1 ? 1 : kept.InnerSize();
    const int64_t outer = kept.count / inner;
    const int64_t each = reduced.count * inner;
    tile_strides_[0] = inner;
    tile_strides_[1] = kept.rank == 1 && plan.inner > 1 ? 1 : each;
    tile_strides_[2] = 1;
    reduced_strides_ = tile_strides_;
    kept_strides_ = tile_strides_ + 1;
    const int64_t pitch = plan.length * plan.inner;
    if (inner == plan.inner) return lazy_->Read({offset, each, outer, pitch});
    for (int64_t i = 0; i < outer; ++i) {
      lazy_->Read({offset + i * pitch, inner, reduced.count, plan.inner},
                  lazy_->tile() + i * each * bytes_);
    }
    return lazy_->tile();
  }

  void FoldTile(Form form, const char* data, const Tile& kept, const Tile& reduced,
                int64_t position, States states) {
    if (form == Form::kRows) {
      // Short rows can be read in place too, but for the last few, which others must follow.
      const int64_t stride_bytes = kept_strides_[kept.rank - 1] * bytes_;
      Tile rest = kept;
      if (sweep_.input_type_ == fold_.type && kept.count == kept.InnerSize() && stride_bytes > 0 &&
          reduced.count * bytes_ < kMaxVectorBytes && reduced.IsDense(reduced_strides_)) {
        const int64_t rows =
            std::max<int64_t>(kept.count - CeilDiv(kMaxVectorBytes, stride_bytes), 0);
        fold_.rows(fold_, {data, rows, reduced.count, stride_bytes}, position, states);
        data += rows * stride_bytes;
        states = fold_.Skip(states, rows);
        rest.sizes[rest.rank - 1] = rest.count -= rows;
      }
      fold_.rows(fold_, Read(data, rest, kept_strides_, reduced, reduced_strides_), position,
                 states);
    } else {
      const Matrix matrix = Read(data, reduced, reduced_strides_, kept, kept_strides_);
      fold_.columns(fold_, matrix, position, states);
    }
  }

  void FoldNarrowColumns(const char* data, const Tile& kept, Tile reduced, States states) {
    const int64_t width = kept.count;
    // The merges below should cost little beside the rows.
    const int64_t side_by_side = std::bit_floor<uint64_t>(
        std::min(WidenedElements(fold_) / width, std::max<int64_t>(reduced.count / 16, 16)));
    const int64_t rows = reduced.count / side_by_side;
    if (rows == 0) return FoldTile(Form::kRows, data, kept, reduced, 0, states);

    const int64_t row_bytes = side_by_side * width * bytes_;
    fold_.columns(fold_, {data, rows, side_by_side * width, row_bytes}, 0, states);
    for (int64_t half = side_by_side / 2 * width; half >= width; half /= 2) {
      fold_.merge(fold_, states, fold_.Skip(states, half), half);
    }
    reduced.sizes[reduced.rank - 1] = reduced.count %= side_by_side;
    if (reduced.count == 0) return;
    const States rest = fold_.Skip(states, width);
    FoldTile(Form::kRows, data + rows * row_bytes, kept, reduced, 0, rest);
    fold_.merge(fold_, states, rest, width);
  }

  // A matrix with a row for each element of `major`.
  Matrix Read(const char* data, const Tile& major, Strides major_strides, const Tile& minor,
              Strides minor_strides) {
    Matrix matrix{data, major.count, minor.count, major_strides[major.rank - 1] * bytes_};
    const int64_t row_bytes = minor.count * bytes_;
    if (major.count != major.InnerSize() || !minor.IsDense(minor_strides) ||
        row_bytes < kMaxVectorBytes) {
      Box box(bytes_);
      minor.AddPacking(minor_strides, 1, box);
      major.AddPacking(major_strides, minor.count, box);
      box.Copy(data, packed_);
      matrix.data = packed_;
      matrix.stride_bytes = row_bytes;
    }
    if (sweep_.input_type_ == fold_.type) return matrix;

    const int64_t converted_row_bytes = minor.count * ElementBytes(fold_.type);
    const int64_t rows_at_once = matrix.stride_bytes == row_bytes ? matrix.rows : 1;
    for (int64_t row = 0; row < matrix.rows; row += rows_at_once) {
      simd::Cast(sweep_.input_type_, matrix.data + row * matrix.stride_bytes, fold_.type,
                 converted_ + row * converted_row_bytes, rows_at_once * minor.count);
    }
    return {converted_, matrix.rows, matrix.length, converted_row_bytes};
  }

  const Sweep& sweep_;
  const simd::Fold& fold_;
  const char* input_;
  const int64_t bytes_;
  const int64_t cost_bytes_;
  Context& context_;
  // Of the data that is being folded.
  Strides kept_strides_;
  Strides reduced_strides_;
  int64_t tile_strides_[3];
  LazyTensor* lazy_;
  int64_t unpolled_bytes_ = 0;
  StateBuffer partial_;
  alignas(64) char packed_[kPackedBytes + kMaxVectorBytes];
  alignas(64) char converted_[kPackedBytes + kMaxVectorBytes];
};

int64_t Sweep::PlaneBytes(int plane) const {
  const int64_t states =
      form_ == Form::kNarrowColumns ? WidenedElements(fold_) : kept_tiles_.tile_elements();
  return RoundUp(states * fold_.state_bytes[plane], 64);
}

int64_t Sweep::WorkspaceBytes() const {
  return parts_ == 1 ? 0 : kept_tiles_.count() * parts_ * (PlaneBytes(0) + PlaneBytes(1));
}

States Sweep::PartStates(char* workspace, int64_t item) const {
  char* first = workspace + item * (PlaneBytes(0) + PlaneBytes(1));
  return {{first, first + PlaneBytes(0)}};
}

void Sweep::Run(const KernelArgs& args, Context& context, Finish finish) const {
  const auto in_parallel = [&](int64_t count, int64_t item_bytes, const auto& body) {
    context.ParallelFor(count, item_bytes,
                        fused_ != nullptr ? LazyTiles::kTaskBytes : kMaxTaskBytes,
                        [&](int64_t begin, int64_t end) {
                          WithLazyTensor(fused_, args, context, [&](LazyTensor* lazy) {
                            Worker worker(*this, args, lazy, context);
                            body(worker, begin, end);
                          });
                        });
  };
  const int64_t kept_count = kept_tiles_.count();
  const int64_t reduced_count = reduced_tiles_.count();
  const int64_t kept_elements = kept_tiles_.tile_elements();
  const int64_t item_bytes = kept_elements * (reduced_.Count() / parts_ * ElementCostBytes() + 8);
  if (parts_ == 1) {
    return in_parallel(kept_count, item_bytes, [&](Worker& worker, int64_t begin, int64_t end) {
      StateBuffer totals;
      kept_tiles_.ForEach(begin, end, [&](const Tile& kept) {
        if (!worker.Fold(kept, 0, reduced_count, totals.states())) return;
        finish(kept, totals.states(), worker.lazy());
      });
    });
  }

  in_parallel(kept_count * parts_, item_bytes, [&](Worker& worker, int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t part = item / kept_count;
      worker.Fold(kept_tiles_.At(item % kept_count), PartBegin(reduced_count, parts_, part),
                  PartBegin(reduced_count, parts_, part + 1),
                  PartStates(context.workspace(), item));
    }
  });
  if (context.stopped()) return;
  in_parallel(
      kept_count, kept_elements * parts_ * 8, [&](Worker& worker, int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Tile kept = kept_tiles_.At(index);
          const States totals = PartStates(context.workspace(), index);
          for (int64_t part = 1; part < parts_; ++part) {
            fold_.merge(fold_, totals, PartStates(context.workspace(), part * kept_count + index),
                        kept.count);
          }
          finish(kept, totals, worker.lazy());
        }
      });
}

}  // namespace tensormill::cpu
