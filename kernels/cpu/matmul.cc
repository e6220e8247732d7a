// Matmul. float32 goes to oneDNN, unless one factor has only a few lines: then simd/ streams the
// other past it. A factor whose type or strides do not suit the method is copied a tile at a time.
#include "kernels/cpu/matmul.h"

#include <algorithm>

#include "kernels/cpu/box.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

using Factor = MatmulPlan::Factor;
using Method = Producer<MatmulPlan>::Method;

// oneDNN is the faster only with more lines than this in both factors.
constexpr int64_t kFewLines = 24;
constexpr int64_t kPollBytes = 1 << 20;

bool HasFewColumns(const MatmulPlan& plan) {
  return plan.b.lines <= kFewLines && plan.b.lines < plan.a.lines;
}

Method MethodFor(const MatmulPlan& plan) {
  if (!IsFloat(plan.compute_type)) return Method::kPlain;
  if (plan.depth < simd::kMinDotDepth) return Method::kRows;
  if (plan.compute_type == DType::kFloat32 && std::min(plan.a.lines, plan.b.lines) > kFewLines) {
    return Method::kOneDnn;
  }
  const Factor& right = HasFewColumns(plan) ? plan.a : plan.b;
  return right.LiesAlongDepth() || right.lines < 8 ? Method::kDots : Method::kRows;
}

// simd/ wants the factor with few lines on the left. oneDNN reads many long lines from memory
// faster on the left, by more than it costs to transpose the sums.
bool SwapsFactors(const MatmulPlan& plan) {
  if (MethodFor(plan) != Method::kOneDnn) return HasFewColumns(plan);
  return plan.b.LiesAlongDepth() && plan.depth >= 256 && plan.a.lines <= 128 &&
         plan.b.lines >= 8 * plan.a.lines;
}

// The time that a block takes, as the bytes that could be moved meanwhile.
int64_t BlockBytes(int64_t rows, int64_t columns, int64_t depth) {
  const int64_t per_step = 4 * (rows + columns) + rows * columns / 4;
  return per_step * std::min<int64_t>(depth, 1 << 30) + 4 * rows * columns;
}

// How Run shares out the work. It depends on the plan alone, so the bits do too.
struct Shares {
  explicit Shares(const MatmulPlan& plan) {
    const int64_t results = plan.Rows() * plan.RowLength();
    const auto evenly = [](int64_t size, int64_t most) {
      return std::min(size, RoundUp(CeilDiv(size, CeilDiv(size, most)), 48));
    };
    // oneDNN is faster with larger blocks, but every thread should get some.
    const int64_t side = results >= (16 << 20) ? 960 : 288;
    rows = evenly(plan.a.lines, side);
    columns = evenly(plan.b.lines, rows <= 8 ? 2016 : rows <= 96 ? 1056 : side);
    // Dots with a few rows cost no more in small blocks, of which even a small gallery has several.
    if (rows <= kFewLines && MethodFor(plan) == Method::kDots) {
      columns = std::min(columns, evenly(plan.b.lines, std::max<int64_t>(plan.b.lines / 16, 96)));
    }
    blocks_down = CeilDiv(plan.a.lines, rows);
    blocks_across = CeilDiv(plan.b.lines, columns);
    blocks = plan.batches.Count() * blocks_down * blocks_across;
    // A few rows times a matrix only read it, and its rows are best read whole.
    const bool streams = rows <= 8 && columns >= 512 && MethodFor(plan) == Method::kRows;
    const int64_t least_depth = streams ? 128 : 4096;
    parts = std::max<int64_t>(
        1, std::min({plan.depth / least_depth, 32 / blocks, (1 << 20) / results}));
  }

  int64_t rows;
  int64_t columns;
  int64_t blocks_down;  // in one matrix
  int64_t blocks_across;
  int64_t blocks;
  int64_t parts;  // of the depth, where there are too few blocks
};

// Adds the later parts' sums to the first's.
template <typename T>
void JoinParts(void* data, int64_t parts, int64_t count) {
  auto* sums = static_cast<T*>(data);
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < count; ++i) sums[i] += sums[part * count + i];
  }
}

}  // namespace

Producer<MatmulPlan>::Producer(const MatmulPlan& plan, const KernelArgs& args, Context& context)
    : plan_(plan),
      a_(static_cast<const char*>(args.in[0])),
      b_(static_cast<const char*>(args.in[1])),
      context_(context),
      swapped_(SwapsFactors(plan)),
      method_(MethodFor(plan)),
      joins_runs_(plan.compute_type == DType::kFloat32 && plan.depth > MatmulPlan::kLongestRun),
      sums_in_place_(plan.output_type == plan.compute_type && !swapped_ && !joins_runs_) {
  left_.factor = swapped_ ? plan.b : plan.a;
  right_.factor = swapped_ ? plan.a : plan.b;
  for (Side* side : {&left_, &right_}) {
    const Factor& factor = side->factor;
    bool suits = true;
    side->along_depth = factor.LiesAlongDepth();
    if (method_ == Method::kOneDnn) {
      // It reads the right factor of a small product in place, at half the speed if the rows of
      // that all fall into the same few sets of the cache.
      const bool crowds = side == &right_ && factor.depth_stride % 256 == 0;
      suits = (factor.depth_stride == 1 && factor.line_stride >= plan.depth) ||
              (factor.line_stride == 1 && factor.depth_stride >= factor.lines && !crowds);
    } else if (method_ != Method::kRows) {
      side->along_depth = true;
      suits = factor.depth_stride == 1;
    } else if (side == &right_) {
      side->along_depth = false;
      suits = factor.line_stride == 1;
    }
    side->packs = !suits || factor.type != plan.compute_type;
  }

  if (method_ == Method::kRows) {
    step_ = right_.packs ? 64 : 256;
  } else if (left_.packs || right_.packs) {
    step_ = plan.depth <= 512 || method_ != Method::kOneDnn ? 512 : 256;
  } else {
    step_ = method_ == Method::kOneDnn ? 1024 : 4096;
  }
  step_ = std::min(step_, plan.depth);
  for (Side* side : {&left_, &right_}) {
    const int64_t room = side->packs ? kPackedBytes : 4 * kPollBytes;
    side->tile_lines = std::min<int64_t>(room / ElementBytes(plan.compute_type) / step_, 2048);
  }
  if (method_ != Method::kOneDnn) left_.tile_lines = std::min<int64_t>(left_.tile_lines, 72);
  if (!sums_in_place_) {
    const int64_t square = std::min<int64_t>(right_.factor.lines, 128);
    left_.tile_lines = std::min({left_.tile_lines, left_.factor.lines, kMostSums / square});
    right_.tile_lines = std::min(right_.tile_lines, kMostSums / left_.tile_lines);
  }
  if (right_.tile_lines < right_.factor.lines) right_.tile_lines -= right_.tile_lines % 16;
}

void Producer<MatmulPlan>::Produce(const Block& block, void* out, int64_t pitch) {
  const auto part = [&](const char* data, MatmulPlan::Tensor tensor, int64_t batch, int64_t first,
                        int64_t lines) {
    const Factor& factor = tensor == MatmulPlan::kA ? plan_.a : plan_.b;
    const int64_t offset = plan_.batches.Offset(tensor, batch) + first * factor.line_stride;
    return Part{data + offset * ElementBytes(factor.type), lines};
  };
  int64_t batch = block.first_row / plan_.a.lines;
  int64_t row = block.first_row % plan_.a.lines;
  for (int64_t done = 0; done < block.rows; ++batch, row = 0) {
    const Part a =
        part(a_, MatmulPlan::kA, batch, row, std::min(block.rows - done, plan_.a.lines - row));
    const Part b = part(b_, MatmulPlan::kB, batch, block.first_column, block.columns);
    char* results = static_cast<char*>(out) + done * pitch * ElementBytes(plan_.output_type);
    Multiply(swapped_ ? b : a, swapped_ ? a : b, results, pitch);
    done += a.lines;
  }
}

void Producer<MatmulPlan>::Multiply(Part left, Part right, char* out, int64_t pitch) {
  const auto tile = [](const Side& side, Part part, int64_t first) {
    return Part{part.data + first * side.factor.line_stride * ElementBytes(side.factor.type),
                std::min(side.tile_lines, part.lines - first)};
  };
  for (int64_t j = 0; j < right.lines; j += right_.tile_lines) {
    for (int64_t i = 0; i < left.lines && !context_.stopped(); i += left_.tile_lines) {
      const int64_t offset = swapped_ ? j * pitch + i : i * pitch + j;
      MultiplyTile(tile(left_, left, i), tile(right_, right, j),
                   out + offset * ElementBytes(plan_.output_type), pitch);
    }
  }
}

void Producer<MatmulPlan>::MultiplyTile(Part left, Part right, char* out, int64_t pitch) {
  const int64_t count = left.lines * right.lines;
  if (joins_runs_) std::fill_n(totals_, count, 0.0);
  int64_t run = 0;  // terms in the sums
  for (int64_t first = 0; first < plan_.depth;) {
    int64_t depth = std::min(step_, plan_.depth - first);
    const int64_t rest = plan_.depth - first - depth;
    if (rest > 0 && rest < simd::kMinDotDepth) depth -= simd::kMinDotDepth;
    Apply({.type = plan_.compute_type,
           .a = Read(left_, left, first, depth),
           .b = Read(right_, right, first, depth),
           .depth = depth,
           .sums = sums_in_place_ ? out : sums_,
           .pitch = sums_in_place_ ? pitch : right.lines,
           .accumulate = run > 0});
    first += depth;
    run += depth;
    if (joins_runs_ && (run + step_ > MatmulPlan::kLongestRun || first == plan_.depth)) {
      const auto* sums = reinterpret_cast<const float*>(sums_);
      for (int64_t i = 0; i < count; ++i) totals_[i] += sums[i];
      run = 0;
    }
    unpolled_bytes_ += BlockBytes(left.lines, right.lines, depth);
    if (unpolled_bytes_ >= kPollBytes) {
      unpolled_bytes_ = 0;
      if (context_.ShouldStop()) return;
    }
  }
  if (joins_runs_) {
    Write(DType::kFloat64, totals_, left.lines, right.lines, out, pitch);
  } else if (!sums_in_place_) {
    Write(plan_.compute_type, sums_, left.lines, right.lines, out, pitch);
  }
}

void Producer<MatmulPlan>::Apply(const simd::Product& product) const {
  if (method_ == Method::kDots) return simd::MultiplyByDots(product);
  if (method_ == Method::kRows) return simd::MultiplyByRows(product);
  if (method_ == Method::kPlain || !MultiplyWithOneDnn(product)) simd::MultiplyPlainly(product);
}

simd::Lines Producer<MatmulPlan>::Read(Side& side, Part part, int64_t first, int64_t depth) {
  const Factor& factor = side.factor;
  const int64_t bytes = ElementBytes(factor.type);
  const char* source = part.data + first * factor.depth_stride * bytes;
  if (!side.packs) return {source, part.lines, factor.line_stride, factor.depth_stride};

  const simd::Lines packed = {side.packed, part.lines, side.along_depth ? depth : 1,
                              side.along_depth ? 1 : part.lines};
  if (source == side.source && part.lines == side.lines && depth == side.depth) return packed;
  side.source = source;
  side.lines = part.lines;
  side.depth = depth;
  const bool casts = factor.type != plan_.compute_type;
  const bool dense = (part.lines == 1 || factor.line_stride == packed.line_stride) &&
                     factor.depth_stride == packed.depth_stride;
  if (!casts || !dense) {
    Box box(bytes);
    box.Add(part.lines, factor.line_stride, packed.line_stride);
    box.Add(depth, factor.depth_stride, packed.depth_stride);
    box.Copy(source, casts ? staging_ : side.packed);
    source = staging_;
  }
  if (casts) simd::Cast(factor.type, source, plan_.compute_type, side.packed, part.lines * depth);
  return packed;
}

void Producer<MatmulPlan>::Write(DType type, const void* sums, int64_t lefts, int64_t rights,
                                 char* out, int64_t pitch) {
  static_assert(sizeof(staging_) >= sizeof(sums_));
  if (type != plan_.output_type) {
    simd::Cast(type, sums, plan_.output_type, staging_, lefts * rights);
    sums = staging_;
  }
  Box box(ElementBytes(plan_.output_type));
  box.Add(lefts, rights, swapped_ ? 1 : pitch);
  box.Add(rights, 1, swapped_ ? pitch : 1);
  box.Copy(sums, out);
}

int64_t WorkspaceBytes(const MatmulPlan& plan, int /*threads*/) {
  const int64_t parts = Shares(plan).parts;
  return parts == 1 ? 0 : parts * plan.Rows() * plan.RowLength() * int64_t{sizeof(double)};
}

const char* Run(const MatmulPlan& plan, const KernelArgs& args, Context& context) {
  const Shares shares(plan);
  const int64_t results = plan.Rows() * plan.RowLength();
  const int64_t length = plan.RowLength();
  const auto produce = [&](Producer<MatmulPlan>& producer, int64_t index, DType type, void* out) {
    const int64_t column = index % shares.blocks_across * shares.columns;
    const int64_t band = index / shares.blocks_across;
    const int64_t row = band % shares.blocks_down * shares.rows;
    const Block block = {band / shares.blocks_down * plan.a.lines + row,
                         std::min(shares.rows, plan.a.lines - row), column,
                         std::min(shares.columns, length - column)};
    const int64_t offset = block.first_row * length + column;
    producer.Produce(block, static_cast<char*>(out) + offset * ElementBytes(type), length);
  };
  const int64_t block_bytes = BlockBytes(shares.rows, shares.columns, plan.depth / shares.parts);

  if (shares.parts == 1) {
    context.ParallelFor(shares.blocks, block_bytes, [&](int64_t begin, int64_t end) {
      Producer<MatmulPlan> producer(plan, args, context);
      for (int64_t i = begin; i < end; ++i) produce(producer, i, plan.output_type, args.out[0]);
    });
  } else {
    const DType wide = IsFloat(plan.compute_type) ? DType::kFloat64 : DType::kUInt64;
    context.ParallelFor(shares.parts * shares.blocks, block_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t part = i / shares.blocks;
        const int64_t first = PartBegin(plan.depth, shares.parts, part);
        const auto skip = [first](const void* data, const Factor& factor) {
          return static_cast<const char*>(data) +
                 first * factor.depth_stride * ElementBytes(factor.type);
        };
        MatmulPlan shallower = plan;
        shallower.depth = PartBegin(plan.depth, shares.parts, part + 1) - first;
        shallower.output_type = wide;
        Producer<MatmulPlan> producer(
            shallower, {.in = {skip(args.in[0], plan.a), skip(args.in[1], plan.b)}}, context);
        produce(producer, i % shares.blocks, wide,
                context.workspace() + part * results * ElementBytes(wide));
      }
    });
    (IsFloat(wide) ? JoinParts<double> : JoinParts<uint64_t>)(context.workspace(), shares.parts,
                                                              results);
    simd::Cast(wide, context.workspace(), plan.output_type, args.out[0], results);
  }

  constexpr const char* kNames[] = {"onednn.sgemm", "simd.matmul_dots", "simd.matmul_rows",
                                    "simd.matmul_plain"};
  return kNames[static_cast<int>(MethodFor(plan))];
}

}  // namespace tensormill::cpu
