// Softmax. A row is read from memory once, and its exponentials wait in the cache for their sum;
// one too long for that is read three times. Short rows, and lines that cross the rows, are copied
// into the columns of a tile, where each has a lane of its own.
#include "kernels/cpu/softmax.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

using Pass = simd::ColumnSoftmax::Pass;

// Up to this length, transposing a row costs less than combining its lanes.
constexpr int64_t kLongestShortRow = 32;
// Rows that are not kept are read in pieces of this many elements.
constexpr int64_t kPieceElements = 2048;
constexpr int64_t kPiecesBetweenPolls = 128;

int64_t LinesPerTile(const SoftmaxPlan& plan) {
  constexpr int64_t kFewest = 32;
  const int64_t fitting = (32 << 10) / ElementBytes(plan.compute_type) / plan.length;
  return std::clamp(fitting / kFewest * kFewest, kFewest, simd::ColumnSoftmax::kMaxWidth);
}

}  // namespace

Producer<SoftmaxPlan>::Producer(const SoftmaxPlan& plan, const KernelArgs& args, Context& context)
    : plan_(plan),
      input_(static_cast<const char*>(args.in[0])),
      context_(context),
      form_{plan.compute_type, plan.log},
      bytes_(ElementBytes(plan.compute_type)) {}

void Producer<SoftmaxPlan>::Produce(const Block& block, void* out) {
  auto* results = static_cast<char*>(out);
  if (plan_.length <= kLongestShortRow) return ProduceShortRows(block, results);
  if (block.columns == plan_.length && plan_.length * bytes_ <= kKeptBytes &&
      plan_.input_stride == 1 && plan_.input_type == form_.type &&
      plan_.output_type == form_.type) {
    return ProduceWholeRows(block, results);
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    if (row_ != block.first_row + i) MeasureRow(block.first_row + i);
    if (context_.stopped()) return;
    WriteRow(block.first_column, block.columns,
             results + i * block.columns * ElementBytes(plan_.output_type));
  }
}

void Producer<SoftmaxPlan>::ProduceWholeRows(const Block& block, char* out) {
  const Loop<2>& lines = plan_.lines;
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done;
    const int64_t rows = std::min(block.rows - done, lines.InnerSize() - row % lines.InnerSize());
    simd::SoftmaxRows(form_, input_ + lines.Offset(SoftmaxPlan::kInput, row) * bytes_,
                      lines.InnerStride(SoftmaxPlan::kInput), rows, plan_.length,
                      out + done * plan_.length * bytes_);
    done += rows;
  }
}

const char* Producer<SoftmaxPlan>::ReadRow(int64_t first, int64_t count) {
  const int64_t input_bytes = ElementBytes(plan_.input_type);
  const char* x = row_start_ + first * plan_.input_stride * input_bytes;
  if (plan_.input_stride == 1) {
    if (plan_.input_type == form_.type) return x;
    simd::Cast(plan_.input_type, x, form_.type, kept_, count);
    return kept_;
  }
  for (int64_t done = 0; done < count; done += kPieceElements) {
    const int64_t n = std::min(kPieceElements, count - done);
    Box box(input_bytes);
    box.Add(n, plan_.input_stride, 1);
    box.Copy(x + done * plan_.input_stride * input_bytes, staging_);
    simd::Cast(plan_.input_type, staging_, form_.type, kept_ + done * bytes_, n);
  }
  return kept_;
}

void Producer<SoftmaxPlan>::MeasureRow(int64_t row) {
  const auto start_of = [&](int64_t index) {
    return input_ + plan_.lines.Offset(SoftmaxPlan::kInput, index) * ElementBytes(plan_.input_type);
  };
  const int64_t length = plan_.length;
  row_ = row;
  row_start_ = start_of(row);
  totals_ = {.peak = -std::numeric_limits<double>::infinity()};
  if (length * bytes_ <= kKeptBytes) {
    const char* x = ReadRow(0, length);
    const bool fetches = x != kept_ && row + 1 < plan_.lines.Count();
    simd::RaisePeak(form_, x, length, totals_);
    simd::AddExps(form_, x, length, totals_, kept_, fetches ? start_of(row + 1) : x);
    row_values_ = form_.log ? x : kept_;
    return;
  }
  for (const bool has_peak : {false, true}) {
    for (int64_t first = 0; first < length; first += kPieceElements) {
      if (first % (kPiecesBetweenPolls * kPieceElements) == 0 && context_.ShouldStop()) return;
      const int64_t n = std::min(kPieceElements, length - first);
      const char* x = ReadRow(first, n);
      if (has_peak) {
        simd::AddExps(form_, x, n, totals_, kept_, x + n * bytes_);
      } else {
        simd::RaisePeak(form_, x, n, totals_);
      }
    }
  }
}

void Producer<SoftmaxPlan>::WriteRow(int64_t first, int64_t count, char* out) {
  const bool casts = plan_.output_type != form_.type;
  for (int64_t piece = 1; count > 0; ++piece) {
    if (piece % kPiecesBetweenPolls == 0 && context_.ShouldStop()) return;
    const int64_t n = std::min(kPieceElements, count);
    const char* values = row_values_ != nullptr ? row_values_ + first * bytes_ : ReadRow(first, n);
    if (row_values_ == nullptr && !form_.log) {
      simd::RowTotals ignored = totals_;
      simd::AddExps(form_, values, n, ignored, kept_, values + n * bytes_);
      values = kept_;
    }
    simd::Normalize(form_, values, n, totals_, casts ? staging_ : out);
    if (casts) simd::Cast(form_.type, staging_, plan_.output_type, out, n);
    first += n;
    count -= n;
    out += n * ElementBytes(plan_.output_type);
  }
}

void Producer<SoftmaxPlan>::ProduceShortRows(const Block& block, char* out) {
  const Loop<2>& loop = plan_.lines;
  const int64_t most = LinesPerTile(plan_);
  for (int64_t done = 0; done < block.rows;) {
    // The largest box of lines that starts here: some steps of one axis, and all of those inside.
    Tile lines = {.rank = loop.rank, .count = 1};
    int64_t strides[kMaxRank];
    const int64_t wanted = std::min(most, block.rows - done);
    int64_t position = block.first_row + done;
    bool may_grow = true;
    for (int axis = loop.rank - 1; axis >= 0; position /= loop.sizes[axis--]) {
      lines.origin[axis] = position % loop.sizes[axis];
      lines.sizes[axis] =
          may_grow ? std::min(loop.sizes[axis] - lines.origin[axis], wanted / lines.count) : 1;
      may_grow = lines.sizes[axis] == loop.sizes[axis];
      strides[axis] = lines.count * block.columns;
      lines.count *= lines.sizes[axis];
    }
    SideBySide(lines, {out + done * block.columns * ElementBytes(plan_.output_type), strides, 1,
                       block.first_column, block.columns});
    done += lines.count;
  }
}

Tiling Producer<SoftmaxPlan>::TilesOfLines(const SoftmaxPlan& plan) {
  return Tiling(plan.lines).Grow(LinesPerTile(plan));
}

void Producer<SoftmaxPlan>::ProduceLines(const Tile& lines, void* out) {
  SideBySide(lines, {static_cast<char*>(out), plan_.lines.strides[SoftmaxPlan::kOutput],
                     plan_.output_stride, 0, plan_.length});
}

// Lines that are too long for one tile are read for each pass, and only whole ones are asked for.
void Producer<SoftmaxPlan>::SideBySide(const Tile& lines, const Destination& destination) {
  const Strides strides = plan_.lines.strides[SoftmaxPlan::kInput];
  const int64_t input_bytes = ElementBytes(plan_.input_type);
  const int64_t output_bytes = ElementBytes(plan_.output_type);
  const int64_t width = RoundUp(lines.count, simd::kSoftmaxLanes);
  const bool reads_as_is = plan_.input_type == form_.type;
  const bool writes_as_is = plan_.output_type == form_.type;
  // The other types take at most half as much room.
  const int64_t room = reads_as_is && writes_as_is ? kKeptBytes : 2 * kStagingBytes;
  const int64_t most = room / bytes_ / width;

  const auto read = [&](int64_t first, int64_t height) {
    char* packed = reads_as_is ? kept_ : staging_;
    if (width != lines.count) std::memset(packed, 0, height * width * input_bytes);
    Box box(input_bytes);
    lines.AddPacking(strides, 1, box);
    box.Add(height, plan_.input_stride, width);
    box.Copy(input_ + (lines.Offset(strides) + first * plan_.input_stride) * input_bytes, packed);
    if (!reads_as_is) simd::Cast(plan_.input_type, packed, form_.type, kept_, height * width);
  };
  // Row `from` of the tile holds the results at `first`.
  const auto write = [&](int64_t from, int64_t first, int64_t height) {
    const char* results = kept_ + from * width * bytes_;
    if (!writes_as_is) simd::Cast(form_.type, results, plan_.output_type, staging_, height * width);
    Box box(output_bytes);
    lines.AddUnpacking(destination.line_strides, 1, box);
    box.Add(height, width, destination.stride);
    box.Copy(writes_as_is ? results : staging_,
             destination.data + (first - destination.first) * destination.stride * output_bytes);
  };

  simd::ColumnSoftmax columns(form_, width);
  if (plan_.length <= most) {
    read(0, plan_.length);
    for (const Pass pass : {Pass::kRaisePeaks, Pass::kAddExps, Pass::kEndSums, Pass::kNormalize}) {
      columns.Run(pass, kept_, plan_.length);
    }
    return write(destination.first, destination.first, destination.count);
  }
  for (const Pass pass : {Pass::kRaisePeaks, Pass::kAddExps, Pass::kNormalize}) {
    if (pass == Pass::kNormalize) columns.Run(Pass::kEndSums, kept_, 0);
    for (int64_t first = 0; first < plan_.length; first += most) {
      if (context_.ShouldStop()) return;
      const int64_t height = std::min(most, plan_.length - first);
      read(first, height);
      if (pass == Pass::kNormalize && !form_.log) columns.Run(Pass::kAddExps, kept_, height);
      columns.Run(pass, kept_, height);
      if (pass == Pass::kNormalize) write(0, first, height);
    }
  }
}

int64_t WorkspaceBytes(const SoftmaxPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const SoftmaxPlan& plan, const KernelArgs& args, Context& context) {
  auto* out = static_cast<char*>(args.out[0]);
  const int64_t output_bytes = ElementBytes(plan.output_type);
  const int64_t line_bytes = 2 * plan.length * ElementBytes(plan.compute_type);
  if (plan.AlongRows()) {
    context.ParallelFor(plan.Rows(), line_bytes, [&](int64_t begin, int64_t end) {
      Producer<SoftmaxPlan> producer(plan, args, context);
      producer.Produce({begin, end - begin, 0, plan.length},
                       out + begin * plan.length * output_bytes);
    });
    return "simd.softmax_rows";
  }
  const Tiling tiling = Producer<SoftmaxPlan>::TilesOfLines(plan);
  const int64_t tile_bytes = tiling.tile_elements() * line_bytes;
  context.ParallelFor(tiling.count(), tile_bytes, [&](int64_t begin, int64_t end) {
    Producer<SoftmaxPlan> producer(plan, args, context);
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      const int64_t offset = tile.Offset(plan.lines.strides[SoftmaxPlan::kOutput]);
      producer.ProduceLines(tile, out + offset * output_bytes);
    });
  });
  return "simd.softmax_columns";
}

}  // namespace tensormill::cpu
