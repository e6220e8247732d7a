// Stencil: a thread combines a column for a band of rows, sliding down it so that each element is
// loaded once, and leaves the results in shared memory. The block then combines those along the
// rows. A window too wide for that takes two passes.
#include <cmath>

#include "kernels/core/convert.h"
#include "kernels/gpu/device/block.h"
#include "kernels/gpu/device/kernels.h"

namespace tensormill::gpu {
namespace {

constexpr int kBandRows = 8;
constexpr int kBandColumns = 2 * kBlockThreads;  // in a block, with the margins
constexpr int kMaxMargin = kBandColumns / 2;

// A rule combines Lanes, which it makes of elements and turns back into numbers.
template <typename In, typename Real>
struct SumRule {
  using Element = In;
  using Lane = Real;

  TM_DEVICE Real Start() const { return 0; }
  TM_DEVICE Real Enter(In x) const { return static_cast<Real>(x); }
  TM_DEVICE Real Leave(Real total) const { return total + bias; }
  TM_DEVICE Real Weight(int place) const { return weights[place]; }
  TM_DEVICE Real Add(Real total, Real x, Real weight) const { return total + x * weight; }

  const Real* weights;
  Real bias;
};

// The smallest is the largest of the negated.
template <typename Real>
struct FloatPickRule {
  using Element = Real;
  using Lane = Real;

  TM_DEVICE Real Start() const { return -INFINITY; }
  TM_DEVICE Real Enter(Real x) const { return largest ? x : -x; }
  TM_DEVICE Real Leave(Real best) const { return Enter(best); }
  TM_DEVICE Real Weight(int /*place*/) const { return 0; }
  TM_DEVICE Real Add(Real best, Real x, Real /*weight*/) const {
    return x > best || x != x ? x : best;
  }

  bool largest;
};

// With the bits of `flip` inverted, the one that is wanted is the largest unsigned number.
template <typename In, typename Word>
struct IntegerPickRule {
  using Element = In;
  using Lane = Word;

  TM_DEVICE Word Start() const { return 0; }
  TM_DEVICE Word Enter(In x) const { return x ^ flip; }
  TM_DEVICE Word Leave(Word best) const { return best ^ flip; }
  TM_DEVICE Word Weight(int /*place*/) const { return 0; }
  TM_DEVICE Word Add(Word best, Word x, Word /*weight*/) const { return Larger(best, x); }

  Word flip;
};

template <typename Number>
TM_DEVICE_CALL void StoreRounded(DType type, void* out, int64_t place, Number value) {
  StoreAs(type, out, place, value, {type != DType::kUInt8, false});
}

template <typename Number>
TM_DEVICE void StoreResult(DType type, void* out, int64_t place, Number value) {
  if constexpr (std::is_integral_v<Number>) {
    StoreBits(sizeof(Number) == 8 ? 8 : 1, out, place, type == DType::kBool ? value != 0 : value);
  } else if (type == DType::kFloat32) {
    static_cast<float*>(out)[place] = static_cast<float>(value);
  } else if (type == DType::kUInt8) {
    const int level = value > 0 ? static_cast<int>(Smaller<Number>(value, 255)) : 0;
    static_cast<uint8_t*>(out)[place] = static_cast<uint8_t>(level);
  } else {
    StoreRounded(type, out, place, value);
  }
}

// A block takes one tile of columns in one band, or if rows are short, several whole bands.
struct BandTiling {
  explicit BandTiling(const StencilPlan& plan)
      : margin(static_cast<int>((plan.across.taps - 1) * plan.channels)),
        tiles(DivideUp(plan.RowLength(), kBandColumns - margin)),
        columns(static_cast<int>(DivideUp(plan.RowLength(), tiles))),
        bands_per_block(kBandColumns / (columns + margin)),
        bands_per_plane(DivideUp(plan.height, kBandRows)),
        bands(plan.planes.Count() * bands_per_plane) {}

  int margin;
  int64_t tiles;
  int columns;  // that a tile writes
  int bands_per_block;
  int64_t bands_per_plane;
  int64_t bands;
};

template <typename Rule>
struct StencilKernel {
  using Lane = typename Rule::Lane;
  using Element = typename Rule::Element;

  // What one place in shared memory stands for.
  struct Spot {
    bool exists;
    int in_tile;
    int64_t plane;
    int64_t y;       // the band's first row
    int64_t column;  // of the result whose window starts here
  };

  // The results whose windows start at a spot, one below the other.
  struct Results {
    int64_t first;
    int rows;
  };

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Lane lines[kBandRows][kBandColumns];
    Results left{};
    Results right{};
    TM_NO_UNROLL
    for (int place = ThreadIndex(); place < kBandColumns; place += kBlockThreads) {
      const Spot spot = SpotOf(block, place);
      left = right;
      right = ResultsOf(spot);
      if (spot.exists) CombineDown(spot, &lines[0][place]);
    }
    SyncBlock();
    TM_NO_UNROLL
    for (int place = ThreadIndex(); place < kBandColumns; place += kBlockThreads, left = right) {
      if (left.rows > 0) CombineAcross(left, &lines[0][place]);
    }
  }

  TM_DEVICE Results ResultsOf(const Spot& spot) const {
    if (!spot.exists || spot.in_tile >= tiling.columns || spot.column >= plan.RowLength())
      return {};
    return {(spot.plane * plan.height + spot.y) * plan.RowLength() + spot.column,
            static_cast<int>(Smaller<int64_t>(plan.height - spot.y, kBandRows))};
  }

  TM_DEVICE Spot SpotOf(int64_t block, int place) const {
    const int span = tiling.columns + tiling.margin;
    const int64_t band = block / tiling.tiles * tiling.bands_per_block + place / span;
    return {place / span < tiling.bands_per_block && band < tiling.bands, place % span,
            band / tiling.bands_per_plane, band % tiling.bands_per_plane * kBandRows,
            block % tiling.tiles * tiling.columns + place % span};
  }

  TM_DEVICE int64_t SourceColumn(const Spot& spot) const {
    const int64_t column = spot.column - plan.across.before * plan.channels;
    if (column >= 0 && column < plan.RowLength()) return column;
    return plan.Inside(spot.column / plan.channels - plan.across.before, plan.width) *
               plan.channels +
           spot.column % plan.channels;
  }

  TM_DEVICE void CombineDown(const Spot& spot, Lane* line) const {
    const Element* column = in + plan.planes.Offset(0, spot.plane) + SourceColumn(spot);
    const int64_t top = spot.y - plan.down.before;
    if (top >= 0 && top + plan.down.taps + kBandRows - 1 <= plan.height) {
      const Element* first = column + top * plan.row_stride;
      Slide([&](int row) { return first[row * plan.row_stride]; }, line);
    } else {
      Slide([&](int row) { return column[plan.Inside(top + row, plan.height) * plan.row_stride]; },
            line);
    }
  }

  template <typename Read>
  TM_DEVICE void Slide(Read read, Lane* line) const {
    Lane window[kBandRows];
    Lane totals[kBandRows];
    TM_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      window[r] = r == 0 ? rule.Start() : rule.Enter(read(r - 1));
      totals[r] = rule.Start();
    }
    TM_UNROLL_BY_FOUR
    for (int tap = 0; tap < plan.down.taps; ++tap) {
      const Lane weight = rule.Weight(plan.down.first_weight + tap);
      const Lane next = rule.Enter(read(tap + kBandRows - 1));
      TM_UNROLL
      for (int r = 0; r < kBandRows; ++r) {
        window[r] = r + 1 < kBandRows ? window[(r + 1) % kBandRows] : next;
        totals[r] = rule.Add(totals[r], window[r], weight);
      }
    }
    TM_UNROLL
    for (int r = 0; r < kBandRows; ++r) line[r * kBandColumns] = totals[r];
  }

  TM_DEVICE void CombineAcross(const Results& results, const Lane* line) const {
    Lane totals[kBandRows];
    TM_UNROLL
    for (int r = 0; r < kBandRows; ++r) totals[r] = rule.Start();
    for (int tap = 0; tap < plan.across.taps; ++tap, line += plan.channels) {
      const Lane weight = rule.Weight(plan.across.first_weight + tap);
      TM_UNROLL
      for (int r = 0; r < kBandRows; ++r) {
        totals[r] = rule.Add(totals[r], line[r * kBandColumns], weight);
      }
    }
    TM_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      if (r >= results.rows) continue;
      StoreResult(plan.output_type, out, results.first + r * plan.RowLength(),
                  rule.Leave(totals[r]));
    }
  }

  StencilPlan plan;
  BandTiling tiling;
  Rule rule;
  const Element* in;
  void* out;
};

void LaunchPass(const StencilPlan& plan, const void* in, const void* weights, void* out,
                Launcher& launcher) {
  const BandTiling tiling(plan);
  const auto launch = [&](auto rule) {
    using Body = StencilKernel<decltype(rule)>;
    LaunchBlocks(launcher, DivideUp(tiling.bands, tiling.bands_per_block) * tiling.tiles,
                 Body{plan, tiling, rule, static_cast<const typename Body::Element*>(in), out});
  };
  const DType type = plan.input_type;
  if (plan.kind == StencilPlan::Kind::kSum) {
    const auto* floats = static_cast<const float*>(weights);
    if (type == DType::kUInt8) return launch(SumRule<uint8_t, float>{floats, plan.Bias()});
    if (type == DType::kFloat32) return launch(SumRule<float, float>{floats, plan.Bias()});
    return launch(SumRule<double, double>{static_cast<const double*>(weights), plan.Bias()});
  }
  const bool largest = plan.kind == StencilPlan::Kind::kMax;
  if (type == DType::kUInt8) return launch(IntegerPickRule<uint8_t, uint32_t>{largest ? 0 : 0xFFU});
  if (type == DType::kFloat32) return launch(FloatPickRule<float>{largest});
  if (type == DType::kFloat64) return launch(FloatPickRule<double>{largest});
  const uint64_t sign = IsSigned(type) ? uint64_t{1} << 63 : 0;
  launch(IntegerPickRule<uint64_t, uint64_t>{largest ? sign : ~sign});
}

}  // namespace

const char* Launch(const StencilPlan& plan, const KernelArgs& args, Launcher& launcher) {
  if ((plan.across.taps - 1) * plan.channels <= kMaxMargin) {
    LaunchPass(plan, args.in[0], args.in[1], args.out[0], launcher);
  } else {
    char* columns = launcher.Take<char>(plan.Count() * ElementBytes(plan.compute_type));
    LaunchPass(plan.FirstPass(), args.in[0], args.in[1], columns, launcher);
    LaunchPass(plan.SecondPass(), columns, args.in[1], args.out[0], launcher);
  }
  return plan.kind == StencilPlan::Kind::kSum ? "gpu.blur" : "gpu.morphology";
}

}  // namespace tensormill::gpu
