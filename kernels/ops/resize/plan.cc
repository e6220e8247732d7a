// Resize: where each row and column comes from is worked out here, once. Bilinear is then a fused
// kernel's producer. So is nearest for dense float32, with no weights, and otherwise two gathers.
#include <algorithm>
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

int64_t Nearest(Centre centre) {
  return (2 * centre.numerator + centre.denominator) / (2 * centre.denominator);
}

absl::StatusOr<Value> PickNearest(const ResizeOp& op, const Value& x, int axis, int64_t size,
                                  Builder& builder) {
  if (size == x.shape()[axis]) return x;
  std::vector<double> nearest(size);
  for (int64_t i = 0; i < size; ++i) {
    nearest[i] = static_cast<double>(Nearest(CentreOf(op, i, size, x.shape()[axis])));
  }
  const std::array inputs = {x, builder.Constant(DType::kInt32, nearest)};
  TM_ASSIGN_OR_RETURN(const Values picked, Plan(GatherOp{.axis = axis}, inputs, builder));
  return picked[0];
}

void AppendTaps(const ResizeOp& op, int64_t size, int64_t source_size, std::vector<double>& taps) {
  const size_t begin = taps.size();
  taps.resize(begin + 2 * size);
  for (int64_t i = 0; i < size; ++i) {
    Centre centre = CentreOf(op, i, size, source_size);
    if (op.filter == ResizeOp::Filter::kNearest) centre = {Nearest(centre), 1};
    const auto [numerator, denominator] = centre;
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

  const bool plain_floats = x.dtype() == DType::kFloat32 && IsDense(x.shape(), x.strides) &&
                            op.dtype.value_or(x.dtype()) == x.dtype();
  if (op.filter == ResizeOp::Filter::kNearest && !plain_floats) {
    // Rows move whole, so elements are picked from whichever has fewer rows.
    Value result = x;
    if (op.height < x.shape()[rank - 2]) {
      TM_ASSIGN_OR_RETURN(result, PickNearest(op, result, rank - 2, op.height, builder));
    }
    TM_ASSIGN_OR_RETURN(result, PickNearest(op, result, rank - 1, op.width, builder));
    TM_ASSIGN_OR_RETURN(result, PickNearest(op, result, rank - 2, op.height, builder));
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

}  // namespace tensormill::plan
