// Stencil: each piece of a row is combined down its columns into a line in the cache, and then
// along that line. The rows above and below are still in the cache from the row before, so memory
// is passed over once, and an element costs the window's height plus its width.
#include "kernels/cpu/simd/stencil.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"

namespace tensormill::cpu {
namespace {

using Kind = StencilPlan::Kind;

// Whole pixels, and never fewer than the window has. So a piece's line holds all that it mirrors.
int64_t PiecePixels(const StencilPlan& plan) {
  return std::min(plan.width, StencilPlan::kMaxSpan / plan.channels);
}

// It holds its buffers, so it lives on the stack of the task that uses it.
class PieceFilter {
 public:
  PieceFilter(const StencilPlan& plan, const KernelArgs& args)
      : plan_(plan),
        divisor_(plan.divisor != 0 ? simd::ByteDivisor::For(plan.divisor) : std::nullopt),
        weights_(static_cast<const char*>(args.in[divisor_ ? 2 : 1])),
        lane_bytes_(divisor_ ? 2 : ElementBytes(plan.compute_type)),
        pixel_bytes_(plan.channels * lane_bytes_) {}

  // Makes pixels [begin, end) of row `y`. `out` is where the first of them goes.
  void Filter(const char* plane, int64_t y, int64_t begin, int64_t end, char* out) {
    const int64_t first = begin - plan_.across.before;
    const int64_t last = end - plan_.across.before + plan_.across.taps - 1;
    const int64_t first_inside = std::max<int64_t>(first, 0);
    const int64_t last_inside = std::min(last, plan_.width);
    const auto in_line = [&](int64_t x) { return line_ + (x - first) * pixel_bytes_; };
    const auto extend = [&](int64_t x) {
      std::memcpy(in_line(x), in_line(plan_.Inside(x, plan_.width)), pixel_bytes_);
    };
    CombineDown(RowsAround(plane, y, first_inside), in_line(first_inside),
                (last_inside - first_inside) * plan_.channels);
    for (int64_t x = first; x < first_inside; ++x) extend(x);
    for (int64_t x = last_inside; x < last; ++x) extend(x);
    CombineAcross(out, (end - begin) * plan_.channels);
  }

 private:
  const void* WeightsOf(const StencilPlan::Window& window) const {
    return weights_ == nullptr ? nullptr : weights_ + window.first_weight * lane_bytes_;
  }

  simd::StencilTaps RowsAround(const char* plane, int64_t y, int64_t x) {
    const int element_bytes = ElementBytes(plan_.input_type);
    const int64_t row_bytes = plan_.row_stride * element_bytes;
    const int64_t top = y - plan_.down.before;
    simd::StencilTaps rows{plane + x * plan_.channels * element_bytes, row_bytes, nullptr,
                           plan_.down.taps, WeightsOf(plan_.down)};
    if (top >= 0 && top + rows.count <= plan_.height) {
      rows.first += top * row_bytes;
      return rows;
    }
    for (int tap = 0; tap < rows.count; ++tap) {
      row_offsets_[tap] = plan_.Inside(top + tap, plan_.height) * row_bytes;
    }
    rows.offsets = row_offsets_;
    return rows;
  }

  void Combine(DType type, const simd::StencilTaps& taps, float bias, char* out,
               int64_t count) const {
    if (plan_.kind == Kind::kSum) return simd::SumTaps(type, taps, bias, out, count);
    simd::PickOfTaps(type, plan_.kind == Kind::kMax, taps, out, count);
  }

  void CombineDown(const simd::StencilTaps& rows, char* out, int64_t count) const {
    if (divisor_) return simd::SumByteTaps(rows, reinterpret_cast<uint16_t*>(out), count);
    Combine(plan_.input_type, rows, 0, out, count);
  }

  void CombineAcross(char* out, int64_t count) {
    const simd::StencilTaps taps{line_, pixel_bytes_, nullptr, plan_.across.taps,
                                 WeightsOf(plan_.across)};
    if (divisor_) return simd::AverageTaps(taps, *divisor_, reinterpret_cast<uint8_t*>(out), count);
    const bool casts = plan_.output_type != plan_.compute_type;
    Combine(plan_.compute_type, taps, plan_.Bias(), casts ? results_ : out, count);
    if (!casts) return;
    simd::Cast(plan_.compute_type, results_, plan_.output_type, out, count,
               {.round_nearest = plan_.Bias() == 0});
  }

  const StencilPlan& plan_;
  const std::optional<simd::ByteDivisor> divisor_;  // if the sums are whole numbers
  const char* const weights_;
  const int64_t lane_bytes_;
  const int64_t pixel_bytes_;  // in the line
  int64_t row_offsets_[StencilPlan::kMaxTaps];
  alignas(64) char line_[2 * StencilPlan::kMaxSpan * sizeof(double)];
  alignas(64) char results_[StencilPlan::kMaxSpan * sizeof(double)];
};

}  // namespace

int64_t WorkspaceBytes(const StencilPlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const StencilPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t pixels = PiecePixels(plan);
  const int64_t pieces = CeilDiv(plan.width, pixels);
  const int64_t input_bytes = ElementBytes(plan.input_type);
  const int64_t pixel_bytes = plan.channels * ElementBytes(plan.output_type);
  const int64_t piece_bytes =
      pixels * plan.channels * input_bytes * CeilDiv(plan.down.taps + plan.across.taps, 4);
  // An item is a piece of a row. Those below each other follow each other.
  const auto filter_items = [&](int64_t item, int64_t end) {
    PieceFilter filter(plan, args);
    while (item < end) {
      const int64_t plane = item / plan.height / pieces;
      const int64_t x = item / plan.height % pieces * pixels;
      const char* in =
          static_cast<const char*>(args.in[0]) + plan.planes.Offset(0, plane) * input_bytes;
      for (int64_t y = item % plan.height; y < plan.height && item < end; ++y, ++item) {
        const int64_t place = (plane * plan.height + y) * plan.width + x;
        filter.Filter(in, y, x, std::min(x + pixels, plan.width),
                      static_cast<char*>(args.out[0]) + place * pixel_bytes);
      }
    }
  };
  context.ParallelFor(plan.planes.Count() * pieces * plan.height, piece_bytes, filter_items);
  return plan.kind == Kind::kSum ? "simd.blur" : "simd.morphology";
}

}  // namespace tensormill::cpu
