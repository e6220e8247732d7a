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
#include "kernels/gpu/device/matmul_streams.h"
#include "kernels/gpu/device/matmul_tiles.h"

namespace tensormill::gpu {
namespace {

constexpr int kFewLines = 8;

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

// Adds up the (parts, results) sums, with a team of threads for each kResults results.
template <typename Number, int kResults>
struct JoinParts {
  using Total = std::conditional_t<std::is_integral_v<Number>, Number, double>;

  TM_DEVICE void operator()(int64_t block) const {
    const int team = kResults == 1 ? 1 << team_bits : 1;
    const int member = ThreadIndex() & (team - 1);
    const int64_t first = ItemOfThread(block * kResults) >> team_bits;
    const auto exists = [&](int i) { return first + i * kBlockThreads < results; };
    Total totals[kResults] = {};
    TM_UNROLL_BY_FOUR
    for (int64_t part = member; part < parts; part += team) {
      TM_UNROLL
      for (int i = 0; i < kResults; ++i) {
        totals[i] += exists(i) ? sums[part * results + first + i * kBlockThreads] : 0;
      }
    }
    totals[0] = MergeTeam(totals[0], team, [](Total a, Total b) { return a + b; });
    TM_UNROLL
    for (int i = 0; i < kResults; ++i) {
      if (member == 0 && exists(i))
        StoreAs(output_type, output, first + i * kBlockThreads, totals[i]);
    }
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

int64_t PartDepth(int64_t depth, int64_t parts) {
  constexpr int64_t kUnit = 32;
  return DivideUp(DivideUp(depth, parts), kUnit) * kUnit;
}

// Cuts the depth into about `wanted` parts of at least `least` terms, and has `launch(work, parts)`
// queue the kernel that sums each.
template <typename Number, typename LaunchParts>
void InParts(MatmulWork work, int64_t wanted, int64_t least, Launcher& launcher,
             const LaunchParts& launch) {
  int64_t parts = std::max<int64_t>(std::min(wanted, work.depth / least), 1);
  if (std::is_same_v<Number, float>) {
    parts = std::max(parts, DivideUp(work.depth, MatmulPlan::kLongestRun));
  }
  work.part_depth = PartDepth(work.depth, parts);
  parts = DivideUp(work.depth, work.part_depth);
  if (parts == 1) return launch(work, parts);

  const int64_t results = work.batches.value() * work.left.lines * work.right.lines;
  const int team_bits = std::min(BitsFor(DivideUp(parts, 16)), BitsFor(kBlockThreads));
  Number* sums = launcher.Take<Number>(parts * results);
  void* const output = work.output;
  const DType type = work.output_type;
  work.output = sums;
  work.output_type = std::is_integral_v<Number> ? DType::kUInt64
                     : sizeof(Number) == 4      ? DType::kFloat32
                                                : DType::kFloat64;
  launch(work, parts);
  if constexpr (std::is_same_v<Number, float>) {
    if (results > launcher.resident_blocks() * kBlockThreads) {
      return LaunchBlocks(launcher, DivideUp(results, kQuad * kBlockThreads),
                          JoinParts<float, kQuad>{sums, parts, results, 0, output, type});
    }
  }
  LaunchBlocks(launcher, DivideUp(results, kBlockThreads >> team_bits),
               JoinParts<Number, 1>{sums, parts, results, team_bits, output, type});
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

const char* LaunchColumns(const MatmulWork& whole, Launcher& launcher) {
  // A narrower strip fills the device with no second kernel, unless its walk would be long.
  int width = kGroupLanes;
  const auto blocks = [&] { return whole.batches.value() * DivideUp(whole.right.lines, width); };
  const auto fills = [&] { return 3 * blocks() >= launcher.resident_blocks(); };
  while (width > 8 && !fills()) width /= 2;
  if (whole.depth > 4 * MatmulColumns::kTerms * kBlockThreads / width) width = kGroupLanes;
  const int64_t least = 2 * MatmulColumns::kTerms * kBlockThreads / width;
  InParts<float>(whole, fills() ? 1 : launcher.resident_blocks() / blocks(), least, launcher,
                 [&](const MatmulWork& work, int64_t parts) {
                   LaunchBlocks(launcher, parts * blocks(),
                                MatmulColumns{work, Divisor(DivideUp(work.right.lines, width)),
                                              BitsFor(width)});
                 });
  return "gpu.matmul.stream";
}

constexpr int64_t kLeastTileDepth = 64;

template <typename Tiles>
void LaunchTiles(const MatmulWork& whole, int64_t wanted_parts, Launcher& launcher) {
  const int64_t down = DivideUp(whole.left.lines, Tiles::kLeftLines);
  const int64_t across = DivideUp(whole.right.lines, Tiles::kRightLines);
  InParts<float>(
      whole, wanted_parts, kLeastTileDepth, launcher, [&](MatmulWork work, int64_t parts) {
        const bool stores_quads = work.output_type == DType::kFloat32 && work.right_pitch == 1 &&
                                  work.right.lines % kQuad == 0 &&
                                  IsAligned(work.output, kChunkBytes);
        work.right.spread = !stores_quads && (work.right.along_depth || !work.right.whole_quads);
        LaunchBlocks(launcher, parts * work.batches.value() * down * across,
                     Tiles{work, Divisor(down), Divisor(across), stores_quads});
      });
}

struct TileShape {
  int lefts;
  int rights;
  double cost;  // of a product; a thread with fewer sums reads shared memory more often for each
  void (*launch)(const MatmulWork&, int64_t, Launcher&);
};

template <typename Tiles>
constexpr TileShape ShapeOf(double cost) {
  return {Tiles::kLeftLines, Tiles::kRightLines, cost, LaunchTiles<Tiles>};
}

// The time of the busiest multiprocessor, in products. The constants are fitted to an H100.
double TimeOf(const MatmulWork& work, const TileShape& shape, int64_t parts, int multiprocessors) {
  constexpr double kStartTerms = 16;
  constexpr double kLaunch = 3e5;
  constexpr double kJoinedSum = 33;
  const int64_t blocks = parts * work.batches.value() * DivideUp(work.left.lines, shape.lefts) *
                         DivideUp(work.right.lines, shape.rights);
  const double turns = static_cast<double>(DivideUp(blocks, multiprocessors)) + 0.1;
  const double terms = static_cast<double>(PartDepth(work.depth, parts)) + kStartTerms;
  const auto sums =
      static_cast<double>(parts * work.batches.value() * work.left.lines * work.right.lines);
  return turns * terms * shape.lefts * shape.rights * shape.cost +
         (parts == 1 ? 0 : kLaunch + kJoinedSum * sums / multiprocessors);
}

template <bool kFloatQuads>
const char* LaunchBestTiles(const MatmulWork& work, Launcher& launcher) {
  const TileShape shapes[] = {ShapeOf<MatmulTiles<128, 128, 2, 2, kFloatQuads>>(1),
                              ShapeOf<MatmulTiles<64, 256, 2, 2, kFloatQuads>>(1.02),
                              ShapeOf<MatmulTiles<128, 64, 2, 1, kFloatQuads>>(1.12),
                              ShapeOf<MatmulTiles<64, 64, 1, 1, kFloatQuads>>(1.32),
                              ShapeOf<MatmulTiles<32, 128, 1, 1, kFloatQuads>>(1.4)};
  const TileShape* best = shapes;
  int64_t best_parts = 1;
  double least = HUGE_VAL;
  const int64_t most_parts =
      std::clamp<int64_t>(work.depth / kLeastTileDepth, 1, launcher.resident_blocks());
  for (const TileShape& shape : shapes) {
    for (int64_t parts = 1; parts <= most_parts; parts += 1 + parts / 8) {
      const double time = TimeOf(work, shape, parts, launcher.multiprocessors());
      if (time >= least) continue;
      least = time;
      best = &shape;
      best_parts = parts;
    }
  }
  best->launch(work, best_parts, launcher);
  return "gpu.matmul.tiles";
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
  if (plan.b.lines < range.rows && plan.b.lines < 64) {
    std::swap(work.left, work.right);
    std::swap(work.left_pitch, work.right_pitch);
  }
  if (fewer == 1 && !work.right.along_depth) {
    return LaunchColumns(work, launcher);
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
