// Softmax. A team of threads holds a line in its registers, so it is read once and written once.
// A longer line is cut into segments, which are measured, merged, and then read again.
#include "kernels/gpu/device/softmax.h"

#include <cmath>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

// The elements that a thread holds.
constexpr int kFewestFloats = 4;
constexpr int kFewFloats = 16;
constexpr int kManyFloats = 96;
constexpr int kFewDoubles = 4;

// The sum of exp(x - peak) is 1 + excess. The 1 is left out, or it would swallow small terms.
struct LineTotals {
  double peak;
  double excess;
};

// Threads whose indices differ only in the bits from `spacing_bits` on, `size_bits` of them.
struct Team {
  TM_DEVICE int member() const { return ThreadIndex() >> spacing_bits & (size() - 1); }
  TM_DEVICE int index() const {
    const int low = ThreadIndex() & ((1 << spacing_bits) - 1);
    return ThreadIndex() >> (spacing_bits + size_bits) << spacing_bits | low;
  }
  TM_PORTABLE int size() const { return 1 << size_bits; }

  // Gives every member the same merge of all their values. The whole block calls this.
  template <typename T, typename Merge>
  TM_DEVICE T MergeAll(T value, Merge merge) const {
    TM_SHARED T values[kBlockThreads];
    const int end = size() << spacing_bits;
    int distance = 1 << spacing_bits;
    TM_NO_UNROLL
    for (; distance < end && distance < kGroupLanes; distance *= 2) {
      value = merge(value, Exchange(value, distance));
    }
    if (distance == end) return value;
    values[ThreadIndex()] = value;
    SyncBlock();
    const int first = ThreadIndex() & ~(end - distance);
    value = values[first];
    TM_NO_UNROLL
    for (int i = distance; i < end; i += distance) value = merge(value, values[first + i]);
    SyncBlock();
    return value;
  }

  int spacing_bits;
  int size_bits;
};

enum class SoftmaxStage : uint8_t { kWhole, kMeasure, kFinish };

struct SoftmaxLines {
  const char* input;
  char* output;
  Walk inputs;
  Walk outputs;
  int64_t first_line;
  int64_t lines;
  int64_t length;
  int64_t input_stride;
  int64_t output_stride;
  // Between the items of one thread.
  int64_t input_step_bytes;
  int64_t output_step_bytes;
  DType input_type;
  DType output_type;
  bool log;
  SoftmaxStage stage;
  Team team;
  Divisor blocks_per_segment;
  RowFactors* factors;  // if not null, they are written in place of the results
  LineTotals* totals;   // (segments, lines); once merged, the first of each line speaks for all
};

// With kAlone, each thread has a whole line.
template <typename Real, int kItems, bool kAlone = false>
struct SoftmaxKernel : SoftmaxLines {
  struct Terms {
    Real sum;   // of the elements below the peak
    Real ties;  // with the peak
  };

  TM_DEVICE void operator()(int64_t block) const {
    const Team team = kAlone ? Team{0, 0} : this->team;
    const SoftmaxStage stage = kAlone ? SoftmaxStage::kWhole : this->stage;
    const int64_t line =
        (kAlone ? block : blocks_per_segment.Split(block)) * (kBlockThreads >> team.size_bits) +
        team.index();
    const int64_t segment = kAlone ? 0 : block;
    const int64_t start = segment * kItems << team.size_bits;
    const auto room = static_cast<int>(Smaller<int64_t>(length - start, kItems << team.size_bits));
    const int count = line < lines ? (room - team.member() + team.size() - 1) >> team.size_bits : 0;
    const int64_t first = start + team.member();

    Real x[kItems];
    Read(inputs.Offset(first_line + line) + first * input_stride, count, x);
    Real peak = x[0];
    if (stage != SoftmaxStage::kFinish) {
      TM_UNROLL
      for (int i = 1; i < kItems; ++i) peak = std::fmax(peak, x[i]);
      peak = team.MergeAll(peak, [](Real a, Real b) { return std::fmax(a, b); });
    } else if (line < lines) {
      peak = static_cast<Real>(totals[line].peak);
    }

    // A segment that is all -inf counts as ties, which any higher peak then outweighs.
    Terms terms = {0, 0};
    InGroups(count, [&](int i) {
      const bool is_tie = x[i] == peak;
      const Real below = is_tie ? 0 : x[i] - peak;
      const Real term = std::exp(below);
      terms.sum += is_tie ? 0 : term;
      terms.ties += is_tie ? 1 : 0;
      x[i] = log ? below : term;
    });
    Real excess = 0;
    if (stage != SoftmaxStage::kFinish) {
      terms = team.MergeAll(terms, [](Terms a, Terms b) {
        return Terms{a.sum + b.sum, a.ties + b.ties};
      });
      excess = terms.sum + (terms.ties - 1);
    } else if (line < lines) {
      excess = static_cast<Real>(totals[line].excess);
    }
    if (stage == SoftmaxStage::kMeasure) {
      if (line < lines && team.member() == 0) totals[segment * lines + line] = {peak, excess};
      return;
    }

    excess += peak - peak;  // NaN if the peak is infinite
    const Real scale = log ? 1 : 1 / (1 + excess);
    const Real shift = log ? -std::log1p(excess) : 0;
    if (factors != nullptr) {
      if (line < lines && team.member() == 0) {
        factors[line] = {static_cast<float>(peak), static_cast<float>(log ? shift : scale)};
      }
      return;
    }
    Write(outputs.Offset(line) + first * output_stride, count,
          [&](int i) { return std::fma(x[i], scale, shift); });
  }

  // Calls `f` for the first `count` items and perhaps a few more, which saves most of the tests.
  template <typename Function>
  TM_DEVICE static void InGroups(int count, Function f) {
    TM_UNROLL
    for (int group = 0; group < kItems; group += 4) {
      if (group >= count) continue;
      TM_UNROLL
      for (int i = 0; i < 4; ++i) f(group + i);
    }
  }

  // The items from `count` on are -inf.
  TM_DEVICE void Read(int64_t offset, int count, Real (&x)[kItems]) const {
    const auto each = [&](int bytes, auto load) {
      const char* at = input + offset * bytes;
      TM_UNROLL
      for (int i = 0; i < kItems; ++i, at += input_step_bytes) {
        x[i] = i < count ? load(at) : -static_cast<Real>(INFINITY);
      }
    };
    if constexpr (sizeof(Real) == 8) {
      each(ElementBytes(input_type), [&](auto* at) { return LoadAs<double>(input_type, at, 0); });
    } else if (input_type == DType::kFloat32) {
      each(4, [](auto* at) { return Load<float>(at); });
    } else if (input_type == DType::kFloat16) {
      each(2, [](auto* at) { return HalfToFloat(Load<uint16_t>(at)); });
    } else {
      each(2, [](auto* at) { return BFloat16ToFloat(Load<uint16_t>(at)); });
    }
  }

  template <typename Result>
  TM_DEVICE void Write(int64_t offset, int count, Result result) const {
    const auto each = [&](int bytes, auto store) {
      char* at = output + offset * bytes;
      TM_UNROLL
      for (int i = 0; i < kItems; ++i, at += output_step_bytes) {
        if (i < count) store(at, result(i));
      }
    };
    if constexpr (sizeof(Real) == 8) {
      each(ElementBytes(output_type), [&](char* at, Real y) { StoreAs(output_type, at, 0, y); });
    } else if (output_type == DType::kFloat32) {
      each(4, [](char* at, Real y) { Store(at, y); });
    } else if (output_type == DType::kFloat16) {
      each(2, [](char* at, Real y) { Store(at, FloatToHalf(y)); });
    } else {
      each(2, [](char* at, Real y) { Store(at, FloatToBrainHalf(y)); });
    }
  }
};

struct MergeSegments {
  TM_DEVICE static LineTotals Merge(LineTotals a, LineTotals b) {
    const LineTotals high = b.peak > a.peak ? b : a;
    const LineTotals low = b.peak > a.peak ? a : b;
    const double factor = low.peak == high.peak ? 1 : std::exp(low.peak - high.peak);
    return {high.peak, high.excess + (1 + low.excess) * factor};
  }

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t line = ItemOfThread(block) >> team_bits;
    const int team = 1 << team_bits;
    const int member = ThreadIndex() & (team - 1);
    LineTotals merged = {-static_cast<double>(INFINITY), -1};
    for (int64_t segment = member; segment < segments && line < lines; segment += team) {
      merged = Merge(merged, totals[segment * lines + line]);
    }
    merged = MergeTeam(merged, team, [](LineTotals a, LineTotals b) { return Merge(a, b); });
    if (member == 0 && line < lines) totals[line] = merged;
  }

  LineTotals* totals;
  int64_t lines;
  int64_t segments;
  int team_bits;
};

}  // namespace

template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<SoftmaxKernel<float, kManyFloats>> = 2;
template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<SoftmaxKernel<float, kFewestFloats>> = 8;
template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<SoftmaxKernel<float, kFewestFloats, true>> =
    8;

namespace {

// `outputs` finds a line's results from `out`, counting lines from `first_line`.
const char* LaunchLines(const SoftmaxPlan& plan, const KernelArgs& args, int64_t first_line,
                        int64_t lines, const Walk& outputs, void* out, Launcher& launcher,
                        RowFactors* factors = nullptr) {
  // Neighbouring threads share a row. Across rows they take neighbouring lines, at least enough to
  // fill a sector of memory.
  const int block_bits = BitsFor(kBlockThreads);
  const int most_bits = block_bits - (plan.AlongRows() ? 0 : std::min(BitsFor(lines), 3));
  const bool wide = plan.compute_type == DType::kFloat64;
  const bool many =
      !wide && plan.length > kFewFloats << most_bits && plan.length <= kManyFloats << most_bits;
  const bool fewest = plan.length <= kFewFloats;
  const int items = wide ? kFewDoubles : many ? kManyFloats : fewest ? kFewestFloats : kFewFloats;
  int team_bits = BitsFor(DivideUp(plan.length, items));
  if (plan.AlongRows()) {
    team_bits = std::max(team_bits, std::min(BitsFor(plan.length) - 2, 3));
  } else {
    team_bits = std::max(team_bits, block_bits - BitsFor(lines));
  }
  team_bits = std::min(team_bits, most_bits);
  const int team = 1 << team_bits;
  const int64_t segments = DivideUp(plan.length, items * team);
  const int64_t blocks_per_segment = DivideUp(lines, kBlockThreads / team);

  SoftmaxLines work = {static_cast<const char*>(args.in[0]),
                       static_cast<char*>(out),
                       Walk(plan.lines, SoftmaxPlan::kInput),
                       outputs,
                       first_line,
                       lines,
                       plan.length,
                       plan.input_stride,
                       plan.output_stride,
                       plan.input_stride * team * ElementBytes(plan.input_type),
                       plan.output_stride * team * ElementBytes(plan.output_type),
                       plan.input_type,
                       plan.output_type,
                       plan.log,
                       SoftmaxStage::kWhole,
                       {plan.AlongRows() ? 0 : block_bits - team_bits, team_bits},
                       Divisor(blocks_per_segment),
                       factors,
                       nullptr};
  const auto launch = [&](SoftmaxStage stage) {
    const bool writes_factors = stage == SoftmaxStage::kFinish && factors != nullptr;
    const int64_t blocks = (writes_factors ? 1 : segments) * blocks_per_segment;
    work.stage = stage;
    if (wide) return LaunchBlocks(launcher, blocks, SoftmaxKernel<double, kFewDoubles>{work});
    if (many) return LaunchBlocks(launcher, blocks, SoftmaxKernel<float, kManyFloats>{work});
    if (fewest && team == 1) {
      return LaunchBlocks(launcher, blocks, SoftmaxKernel<float, kFewestFloats, true>{work});
    }
    if (fewest) return LaunchBlocks(launcher, blocks, SoftmaxKernel<float, kFewestFloats>{work});
    LaunchBlocks(launcher, blocks, SoftmaxKernel<float, kFewFloats>{work});
  };
  if (segments == 1) {
    launch(SoftmaxStage::kWhole);
    return "gpu.softmax.lines";
  }
  work.totals = launcher.Take<LineTotals>(segments * lines);
  launch(SoftmaxStage::kMeasure);
  const int merge_bits = std::min(BitsFor(DivideUp(segments, 4)), block_bits);
  LaunchBlocks(launcher, DivideUp(lines, kBlockThreads >> merge_bits),
               MergeSegments{work.totals, lines, segments, merge_bits});
  launch(SoftmaxStage::kFinish);
  return "gpu.softmax.segments";
}

}  // namespace

void LaunchRows(const SoftmaxPlan& plan, const KernelArgs& args, int64_t first_row, int64_t rows,
                void* out, Launcher& launcher) {
  const Walk outputs(Loop<1>{1, {rows}, {{plan.length}}}, 0);
  LaunchLines(plan, args, first_row, rows, outputs, out, launcher);
}

LazySoftmax::LazySoftmax(const SoftmaxPlan& plan, const KernelArgs& args, Launcher& launcher)
    : input_(static_cast<const float*>(args.in[0])),
      factors_(launcher.Take<RowFactors>(plan.Rows())),
      length_(plan.length),
      row_stride_(plan.lines.InnerStride(SoftmaxPlan::kInput)),
      log_(plan.log) {
  LaunchLines(plan, args, 0, plan.Rows(), Walk::Dense(1), nullptr, launcher, factors_);
}

const char* Launch(const SoftmaxPlan& plan, const KernelArgs& args, Launcher& launcher) {
  return LaunchLines(plan, args, 0, plan.lines.Count(), Walk(plan.lines, SoftmaxPlan::kOutput),
                     args.out[0], launcher);
}

}  // namespace tensormill::gpu
