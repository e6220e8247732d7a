// Resize: where each row and column comes from is worked out here, once. Bilinear is then a fused
// kernel's producer, and nearest has a kernel of its own.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/ops/fused/writer.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

constexpr int64_t kMaxResizedSide = 1 << 16;

// An element's centre lies at `numerator / denominator` in the source, whose centres are whole.
struct Centre {
  int64_t numerator;
  int64_t denominator;
};

Centre CentreOf(const ResizeOp& op, int64_t element, int64_t size, int64_t source_size) {
  if (op.align_corners) return {element * (source_size - 1), std::max<int64_t>(size - 1, 1)};
  const int64_t numerator = (2 * element + 1) * source_size - size;
  return {std::clamp<int64_t>(numerator, 0, 2 * size * (source_size - 1)), 2 * size};
}

// The nearest is the centre plus a half, rounded down. Both terms are rounded up to the fixed
// point, which adds less than 2^-23, while a true value lies at least 2^-17 below the next whole
// one.
ResizePlan::Side NearestSide(const ResizeOp& op, int64_t size, int64_t source_size,
                             int64_t stride) {
  const auto fixed = [](int64_t numerator, int64_t denominator) {
    return ((numerator << ResizePlan::Side::kFractionBits) + denominator - 1) / denominator;
  };
  const int64_t gaps = std::max<int64_t>(size - 1, 1);
  return {.size = static_cast<int>(size),
          .start = op.align_corners ? fixed(1, 2) : fixed(source_size, 2 * size),
          .step = op.align_corners ? fixed(source_size - 1, gaps) : fixed(source_size, size),
          .stride = stride};
}

absl::StatusOr<Value> PickNearest(const ResizeOp& op, const Value& x, Builder& builder) {
  const int rows = x.rank() - 2;
  const Dims planes = Part(x.shape(), 0, rows);
  const Dims shape = Joined(planes, {op.height, op.width});
  if (shape == x.shape()) return x;
  TM_ASSIGN_OR_RETURN(Value result, builder.NewTensor({x.dtype(), shape}));
  if (result.empty()) return result;
  builder.Emit(KernelKind::kResize, {x.start}, {result.start}).resize = {
      .planes = MergeAxes(Zip(planes, x.strides)),
      .rows = NearestSide(op, op.height, x.shape()[rows], x.strides[rows]),
      .columns = NearestSide(op, op.width, x.shape()[rows + 1], x.strides[rows + 1]),
      .element_bytes = ElementBytes(x.dtype()),
  };
  return result;
}

void AppendTaps(const ResizeOp& op, int64_t size, int64_t source_size, std::vector<double>& taps) {
  const size_t begin = taps.size();
  taps.resize(begin + 2 * size);
  for (int64_t i = 0; i < size; ++i) {
    const auto [numerator, denominator] = CentreOf(op, i, size, source_size);
    const int64_t first = numerator / denominator;
    taps[begin + i] = static_cast<double>(first);
    taps[begin + size + i] =
        static_cast<double>(numerator % denominator) / static_cast<double>(denominator);
  }
}

}  // namespace

absl::StatusOr<Values> Plan(const ResizeOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "x"));
  const Value& x = inputs[0];
  const int rank = x.rank();
  const auto fits = [](int64_t side) { return side >= 1 && side <= kMaxResizedSide; };
  if (rank < 2 || !fits(x.shape()[rank - 2]) || !fits(x.shape()[rank - 1])) {
    return Invalid("the input has shape ", ToString(x.shape()), ", expected two last axes of 1 to ",
                   kMaxResizedSide);
  }
  if (!fits(op.height) || !fits(op.width)) {
    return Invalid("height and width are ", op.height, " and ", op.width, ", expected 1 to ",
                   kMaxResizedSide);
  }

  if (op.filter == ResizeOp::Filter::kNearest) {
    TM_ASSIGN_OR_RETURN(const Value result, PickNearest(op, x, builder));
    return Plan(ReorderOp{.dtype = op.dtype}, {&result, 1}, builder);
  }

  const DType dtype =
      op.dtype.value_or(IsFloat(x.dtype()) ? x.dtype() : builder.Widened(FloatFor(x.dtype())));
  const Dims planes = Part(x.shape(), 0, rank - 2);
  TM_ASSIGN_OR_RETURN(const Value result,
                      builder.NewTensor({dtype, Joined(planes, {op.height, op.width})}));
  if (result.empty()) return Values{result};
  const DType compute = dtype == DType::kFloat64 ? dtype : FloatFor(x.dtype());
  TM_ASSIGN_OR_RETURN(const Value source, builder.Dense(x, compute));
  std::vector<double> taps;
  AppendTaps(op, op.width, x.shape()[rank - 1], taps);
  AppendTaps(op, op.height, x.shape()[rank - 2], taps);

  FormulaWriter writer(result.type.count());
  writer.kernel().plan.fused.bilinear = {
      .planes = Product(planes),
      .source_height = static_cast<int>(x.shape()[rank - 2]),
      .source_width = static_cast<int>(x.shape()[rank - 1]),
      .height = static_cast<int>(op.height),
      .width = static_cast<int>(op.width),
      .output_type = compute,
  };
  const int blended = writer.Produced(FusedPlan::Producer::kBilinear, compute, source.start,
                                      builder.Constant(compute, taps).start);
  writer.Cast(blended, dtype, {.round_nearest = true});
  writer.Emit(result, builder);
  return Values{result};
}

Cost CostOf(const ResizePlan& plan, const Kernel& /*kernel*/) {
  const double elements = Count(plan.planes) * plan.rows.size * plan.columns.size;
  // Where rows shrink, what lies between the picks comes with them.
  const double between =
      std::ldexp(static_cast<double>(plan.columns.step), -ResizePlan::Side::kFractionBits) *
      std::abs(static_cast<double>(plan.columns.stride));
  return {elements *
          (plan.element_bytes + std::min(between * plan.element_bytes, Cost::kRandomAccessBytes))};
}

std::optional<Probe> ProbeOf(Tag<ResizePlan>, int64_t bytes) {
  const int64_t planes = std::max<int64_t>(bytes / 4 / Probe::kRowLength / 4, 1);
  return Probe{{{.type = {DType::kFloat32, {planes, 4, Probe::kRowLength}}}},
               ResizeOp{4, Probe::kRowLength - 1, ResizeOp::Filter::kNearest}};
}

}  // namespace tensormill::plan
