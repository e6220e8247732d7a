// Matmul: picks a kernel by the shape, with the factor that has fewer lines on the left. Where the
// results are too few to fill the device, the depth is cut into parts, whose sums are then added in
// a fixed order.
#include "kernels/gpu/device/matmul.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/matmul_operands.h"
#include "kernels/gpu/device/matmul_tiles.h"

namespace tensormill::gpu {
namespace {

constexpr int kFewLines = 8;

// For at most kLefts lines on the left, where the time goes into reading the right. A team of lanes
// takes four of its lines, and each member a patch of 4 × 4 elements at a time. Whichever way the
// factor lies, eight neighbouring lanes read neighbouring quads.
template <int kLefts>
struct MatmulStream {
  TM_DEVICE void operator()(int64_t block) const {
    const MatmulFactor& left = work.left;
    const MatmulFactor& right = work.right;
    const int64_t thread = ItemOfThread(block);
    const int team = 1 << team_bits;
    const int member = right.along_depth ? ThreadIndex() & (team - 1) : ThreadIndex() / 8 % 4;
    int64_t part = right.along_depth ? thread >> team_bits : thread / kGroupLanes * 8 + thread % 8;
    const int64_t line = line_quads.Split(part) * kQuad;
    const int64_t batch = work.batches.Split(part);
    const int depth = static_cast<int>(Larger<int64_t>(work.DepthOf(part), 0));
    const int lines = static_cast<int>(Smaller<int64_t>(right.lines - line, kQuad));
    const int64_t first = part * work.part_depth + member * kQuad;
    int64_t left_at = left.batches.Offset(work.first_batch + batch) + first * left.depth_stride;
    int64_t right_at = right.batches.Offset(work.first_batch + batch) + line * right.line_stride +
                       first * right.depth_stride;

    float sums[kLefts][kQuad] = {};
    TM_NO_UNROLL
    for (int rest = depth - member * kQuad; rest > 0; rest -= team * kQuad) {
      int64_t offsets[kQuad];
      int counts[kQuad];
      TM_UNROLL
      for (int q = 0; q < kQuad; ++q) {
        offsets[q] = right_at + q * (right.along_depth ? right.line_stride : right.depth_stride);
        counts[q] = right.along_depth ? (q < lines ? rest : 0) : (q < rest ? lines : 0);
      }
      uint32_t patch_words[kQuad * kQuad] = {};
      right.Request(offsets, counts, patch_words);
      int64_t left_offsets[kLefts];
      int left_counts[kLefts];
      TM_UNROLL
      for (int i = 0; i < kLefts; ++i) {
        left_offsets[i] = left_at + i * left.line_stride;
        left_counts[i] = i < left.lines ? rest : 0;
      }
      uint32_t left_words[kLefts * kQuad] = {};
      left.Request(left_offsets, left_counts, left_words);

      float patch[kQuad * kQuad];
      float factors[kLefts * kQuad];
      right.Finish(patch_words, patch);
      left.Finish(left_words, factors);
      TM_UNROLL
      for (int j = 0; j < kQuad; ++j) {
        TM_UNROLL
        for (int k = 0; k < kQuad; ++k) {
          const float value = right.along_depth ? patch[j * kQuad + k] : patch[k * kQuad + j];
          TM_UNROLL
          for (int i = 0; i < kLefts; ++i) {
            sums[i][j] = fmaf(factors[i * kQuad + k], value, sums[i][j]);
          }
        }
      }
      left_at += left.depth_stride * team * kQuad;
      right_at += right.depth_stride * team * kQuad;
    }

    const int64_t results = work.ResultsOf(part, batch) + (line + member) * work.right_pitch;
    const int spacing = right.along_depth ? 1 : 8;
    TM_UNROLL
    for (int i = 0; i < kLefts; ++i) {
      if (i >= left.lines) continue;
      TM_NO_UNROLL
      for (int distance = spacing; distance < team * spacing; distance *= 2) {
        Transform(sums[i], sums[i], [=](float sum) { return sum + Exchange(sum, distance); });
      }
      float own = sums[i][0];
      TM_UNROLL
      for (int j = 1; j < kQuad; ++j) own = member == j ? sums[i][j] : own;
      if (depth == 0 || member >= lines) continue;
      work.StoreSums(results + i * work.left_pitch, 1, {{own}});
    }
  }

  MatmulWork work;
  Divisor line_quads;
  int team_bits;  // 2, or if the right factor lies along the depth 3 to 5
};

// A thread for each result: for float64, integers, and sums of very few terms.
template <typename Number>
struct MatmulPlain {
  TM_DEVICE void operator()(int64_t block) const {
    const MatmulFactor& left = work.left;
    const MatmulFactor& right = work.right;
    const int64_t result = ItemOfThread(block);
    int64_t part = result;
    const int64_t column = columns.Split(part);
    const int64_t row = rows.Split(part);
    const int64_t batch = work.first_batch + work.batches.Split(part);
    const int64_t depth = work.DepthOf(part);
    if (depth <= 0) return;
    const int64_t first = part * work.part_depth;
    const int64_t a = left.batches.Offset(batch) + row * left.line_stride;
    const int64_t b = right.batches.Offset(batch) + column * right.line_stride;
    Number sum = 0;
    TM_NO_UNROLL
    for (int64_t k = first; k < first + depth; ++k) {
      sum += LoadAs<Number>(left.format.type(), left.data, a + k * left.depth_stride) *
             LoadAs<Number>(right.format.type(), right.data, b + k * right.depth_stride);
    }
    StoreAs(work.output_type, work.output, result, sum);
  }

  MatmulWork work;
  Divisor rows;
  Divisor columns;
};

// Adds up the (parts, results) sums, with a team of threads for each result.
template <typename Number>
struct JoinParts {
  using Total = std::conditional_t<std::is_integral_v<Number>, Number, double>;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t result = ItemOfThread(block) >> team_bits;
    const int team = 1 << team_bits;
    const int member = ThreadIndex() & (team - 1);
    Total total = 0;
    if (result < results) {
      TM_UNROLL_BY_FOUR
      for (int64_t part = member; part < parts; part += team) {
        total += sums[part * results + result];
      }
    }
    total = MergeTeam(total, team, [](Total a, Total b) { return a + b; });
    if (member == 0 && result < results) StoreAs(output_type, output, result, total);
  }

  const Number* sums;
  int64_t parts;
  int64_t results;
  int team_bits;
  void* output;
  DType output_type;
};

}  // namespace

template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<MatmulStream<kFewLines>> = 2;

namespace {

void ChooseQuads(MatmulFactor& factor, bool along_depth, int64_t depth) {
  const int64_t along = along_depth ? factor.depth_stride : factor.line_stride;
  const int64_t across = along_depth ? factor.line_stride : factor.depth_stride;
  factor.along_depth = along_depth;
  factor.whole_quads = along == 1 && (along_depth ? depth : factor.lines) % kQuad == 0 &&
                       (across % kQuad == 0 || (along_depth && factor.lines == 1)) &&
                       factor.batches.inner_stride() % kQuad == 0 &&
                       factor.batches.OuterStridesAlign(kQuad) &&
                       IsAligned(factor.data, kQuad * factor.format.bytes());
}

// Cuts the depth into about `wanted` parts of at least `least` terms, and has `launch(work, parts)`
// queue the kernel that sums each.
template <typename Number, typename LaunchParts>
void InParts(MatmulWork work, int64_t wanted, int64_t least, Launcher& launcher,
             const LaunchParts& launch) {
  constexpr int64_t kUnit = 32;
  int64_t parts = std::max<int64_t>(std::min(wanted, work.depth / least), 1);
  if (std::is_same_v<Number, float>) {
    parts = std::max(parts, DivideUp(work.depth, MatmulPlan::kLongestRun));
  }
  work.part_depth = DivideUp(DivideUp(work.depth, parts), kUnit) * kUnit;
  parts = DivideUp(work.depth, work.part_depth);
  if (parts == 1) return launch(work, parts);

  const int64_t results = work.batches.value() * work.left.lines * work.right.lines;
  const int team_bits = std::min(BitsFor(DivideUp(parts, 16)), BitsFor(kBlockThreads));
  Number* sums = launcher.Take<Number>(parts * results);
  const JoinParts<Number> join = {sums, parts, results, team_bits, work.output, work.output_type};
  work.output = sums;
  work.output_type = std::is_integral_v<Number> ? DType::kUInt64
                     : sizeof(Number) == 4      ? DType::kFloat32
                                                : DType::kFloat64;
  launch(work, parts);
  LaunchBlocks(launcher, DivideUp(results, kBlockThreads >> team_bits), join);
}

template <typename Number>
const char* LaunchPlain(const MatmulWork& whole, Launcher& launcher) {
  const int64_t results = whole.batches.value() * whole.left.lines * whole.right.lines;
  const int64_t wanted = launcher.resident_blocks() * kBlockThreads / results;
  InParts<Number>(whole, wanted, 64, launcher, [&](const MatmulWork& work, int64_t parts) {
    LaunchBlocks(launcher, DivideUp(parts * results, kBlockThreads),
                 MatmulPlain<Number>{work, Divisor(work.left.lines), Divisor(work.right.lines)});
  });
  return "gpu.matmul.plain";
}

template <int kLefts>
const char* LaunchStream(MatmulWork whole, Launcher& launcher) {
  ChooseQuads(whole.left, /*along_depth=*/true, whole.depth);
  const int64_t line_quads = DivideUp(whole.right.lines, kQuad);
  const int64_t teams = whole.batches.value() * line_quads;
  // A larger team fills the device with no second kernel.
  int team = whole.right.along_depth ? 8 : 4;
  while (whole.right.along_depth && team < kGroupLanes && 2 * team * kQuad <= whole.depth &&
         2 * team * teams <= launcher.resident_blocks() * kBlockThreads / (kLefts == 1 ? 1 : 2)) {
    team *= 2;
  }
  const int64_t wanted = launcher.resident_blocks() * kBlockThreads / (teams * team);
  const int64_t least = 16 * std::max<int64_t>(team, whole.left.lines);
  InParts<float>(whole, wanted, least, launcher, [&](const MatmulWork& work, int64_t parts) {
    LaunchBlocks(launcher, DivideUp(parts * teams, kBlockThreads / team),
                 MatmulStream<kLefts>{work, Divisor(line_quads), BitsFor(team)});
  });
  return "gpu.matmul.stream";
}

template <bool kFloatQuads>
using SquareTiles = MatmulTiles<128, 128, 2, 2, kFloatQuads>;
template <bool kFloatQuads>
using FlatTiles = MatmulTiles<32, 256, 1, 2, kFloatQuads>;
using WideTiles = MatmulTiles<64, 256, 2, 2, /*kFloatQuads=*/true>;
using SmallTiles = MatmulTiles<64, 64, 1, 1, /*kFloatQuads=*/false>;

constexpr int64_t kLeastTileDepth = 64;

// The results that tiles of this size compute, wanted or not. Idle multiprocessors count too.
template <typename Tiles>
double CoveredBy(const MatmulWork& work, const Launcher& launcher) {
  const int64_t tiles = work.batches.value() * DivideUp(work.left.lines, Tiles::kLeftLines) *
                        DivideUp(work.right.lines, Tiles::kRightLines);
  const int64_t parts = std::max<int64_t>(work.depth / (2 * kLeastTileDepth), 1);
  return std::max(static_cast<double>(tiles), static_cast<double>(launcher.resident_blocks()) / 2 /
                                                  static_cast<double>(parts)) *
         Tiles::kLeftLines * Tiles::kRightLines;
}

template <typename Tiles>
const char* LaunchTiles(const MatmulWork& whole, Launcher& launcher) {
  const int64_t down = DivideUp(whole.left.lines, Tiles::kLeftLines);
  const int64_t across = DivideUp(whole.right.lines, Tiles::kRightLines);
  const int64_t tiles = whole.batches.value() * down * across;
  const int64_t wanted = (launcher.resident_blocks() + tiles) / (2 * tiles);
  InParts<float>(
      whole, wanted, kLeastTileDepth, launcher, [&](const MatmulWork& work, int64_t parts) {
        const bool stores_quads = work.output_type == DType::kFloat32 && work.right_pitch == 1 &&
                                  work.right.lines % kQuad == 0 &&
                                  IsAligned(work.output, kChunkBytes);
        LaunchBlocks(launcher, parts * tiles,
                     Tiles{work, Divisor(down), Divisor(across), stores_quads});
      });
  return "gpu.matmul.tiles";
}

template <bool kFloatQuads>
const char* LaunchBestTiles(const MatmulWork& work, Launcher& launcher) {
  // A thread with fewer sums reads shared memory more often for each.
  const double square = CoveredBy<SquareTiles<kFloatQuads>>(work, launcher);
  const double flat = CoveredBy<FlatTiles<kFloatQuads>>(work, launcher) * 1.4;
  const double small = CoveredBy<SmallTiles>(work, launcher) * 1.8;
  const double least = std::min({square, flat, small});
  if (kFloatQuads && CoveredBy<WideTiles>(work, launcher) * 1.1 < least) {
    return LaunchTiles<WideTiles>(work, launcher);
  }
  if (least == square) return LaunchTiles<SquareTiles<kFloatQuads>>(work, launcher);
  if (least == flat) return LaunchTiles<FlatTiles<kFloatQuads>>(work, launcher);
  return LaunchTiles<SmallTiles>(work, launcher);
}

// The same rows of some neighbouring matrices.
struct MatmulRange {
  int64_t first_batch;
  int64_t batches;
  int64_t first_row;
  int64_t rows;
};

const char* LaunchRange(const MatmulPlan& plan, const KernelArgs& args, const MatmulRange& range,
                        void* out, Launcher& launcher) {
  const auto factor = [&](MatmulPlan::Tensor tensor, int64_t first, int64_t lines) {
    const MatmulPlan::Factor& given = tensor == MatmulPlan::kA ? plan.a : plan.b;
    const char* data = static_cast<const char*>(args.in[tensor]) +
                       first * given.line_stride * ElementBytes(given.type);
    MatmulFactor made = {data,
                         Walk(plan.batches, tensor),
                         lines,
                         given.line_stride,
                         given.depth_stride,
                         Format(given.type)};
    ChooseQuads(made, given.LiesAlongDepth(), plan.depth);
    return made;
  };
  MatmulWork work = {factor(MatmulPlan::kA, range.first_row, range.rows),
                     factor(MatmulPlan::kB, 0, plan.b.lines),
                     range.first_batch,
                     Divisor(range.batches),
                     plan.depth,
                     /*part_depth=*/0,
                     out,
                     plan.output_type,
                     /*left_pitch=*/plan.b.lines,
                     /*right_pitch=*/1};
  if (plan.compute_type == DType::kUInt64) return LaunchPlain<uint64_t>(work, launcher);
  if (plan.compute_type == DType::kFloat64) return LaunchPlain<double>(work, launcher);
  const int64_t fewer = std::min(range.rows, plan.b.lines);
  if (fewer <= kFewLines && plan.depth < 16) return LaunchPlain<float>(work, launcher);

  // Transposed results are slower to store, so only a narrow b moves to the left.
  if (plan.b.lines < range.rows && plan.b.lines < SmallTiles::kRightLines) {
    std::swap(work.left, work.right);
    std::swap(work.left_pitch, work.right_pitch);
  }
  if (fewer == 1) return LaunchStream<1>(work, launcher);
  if (fewer <= kFewLines) return LaunchStream<kFewLines>(work, launcher);
  const bool floats = plan.a.type == DType::kFloat32 && plan.b.type == DType::kFloat32;
  return floats && work.left.whole_quads && work.right.whole_quads
             ? LaunchBestTiles<true>(work, launcher)
             : LaunchBestTiles<false>(work, launcher);
}

}  // namespace

void LaunchRows(const MatmulPlan& plan, const KernelArgs& args, int64_t first_row, int64_t rows,
                void* out, Launcher& launcher) {
  // The end of one matrix, some whole ones, and the start of another.
  const int64_t height = plan.a.lines;
  for (int64_t done = 0; done < rows;) {
    const int64_t row = (first_row + done) % height;
    const int64_t count = std::min(height - row, rows - done);
    const int64_t batches = count == height ? (rows - done) / height : 1;
    LaunchRange(plan, args, {(first_row + done) / height, batches, row, count},
                static_cast<char*>(out) + done * plan.RowLength() * ElementBytes(plan.output_type),
                launcher);
    done += batches * count;
  }
}

const char* Launch(const MatmulPlan& plan, const KernelArgs& args, Launcher& launcher) {
  return LaunchRange(plan, args, {0, plan.batches.Count(), 0, plan.a.lines}, args.out[0], launcher);
}

}  // namespace tensormill::gpu
