// Matmul: reads both inputs in place as batches of lines, and picks the type that sums are made in.
#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

// An input, with its last two axes taken apart.
struct Matrices {
  Matrices(const Value& x, bool depth_is_last) : start(x.start) {
    const int last = x.rank() - 1;
    const int depth_axis = depth_is_last || last == 0 ? last : last - 1;
    depth = x.shape()[depth_axis];
    factor = {.lines = 1, .depth_stride = x.strides[depth_axis], .type = x.dtype()};
    if (last == 0) return;
    const int line_axis = depth_is_last ? last - 1 : last;
    factor.lines = x.shape()[line_axis];
    factor.line_stride = x.strides[line_axis];
    batch_shape = Part(x.shape(), 0, last - 1);
    batch_strides = Part(x.strides, 0, last - 1);
  }

  Operand start;
  MatmulPlan::Factor factor;
  int64_t depth;
  Dims batch_shape;
  Dims batch_strides;
};

absl::StatusOr<DType> ProductType(const MatmulOp& op, DType a, DType b, const Builder& builder) {
  if (IsFloat(a) || IsFloat(b)) {
    const DType dtype = op.dtype.value_or(CommonType(a, b).value_or(DType::kFloat64));
    if (IsFloat(dtype)) return dtype;
    return Invalid("dtype is ", DTypeName(dtype), ", expected a float type for inputs of ",
                   DTypeName(a), " and ", DTypeName(b));
  }
  const DType wide = IsUnsigned(a) && IsUnsigned(b) ? DType::kUInt64 : DType::kInt64;
  const DType dtype = op.dtype.value_or(builder.Widened(wide));
  if (dtype == DType::kBool) return Invalid("dtype is bool, expected an integer or a float type");
  return dtype;
}

DType SummingType(DType a, DType b, DType output, int64_t depth) {
  if (IsFloat(output)) {
    const bool fits = HoldsExactly(DType::kFloat32, a) && HoldsExactly(DType::kFloat32, b);
    return fits && output != DType::kFloat64 ? DType::kFloat32 : DType::kFloat64;
  }
  // Floats are far faster, and are exact while no sum can outgrow them or wrap.
  const auto magnitude = [](DType t) {
    return std::max(static_cast<double>(IntegerMax(t)), -static_cast<double>(IntegerMin(t)));
  };
  const double largest = magnitude(a) * magnitude(b) * static_cast<double>(depth);
  const bool may_wrap = largest > static_cast<double>(IntegerMax(output)) ||
                        (IsUnsigned(output) && (IsSigned(a) || IsSigned(b)));
  if (may_wrap || largest >= 0x1p53) return DType::kUInt64;
  return largest <= 0x1p24 ? DType::kFloat32 : DType::kFloat64;
}

// Turns batches that share one b into more lines of a, so that b is read once for all of them.
void JoinBatches(MatmulPlan& plan) {
  Loop<2>& batches = plan.batches;
  const int64_t stride = batches.InnerStride(MatmulPlan::kA);
  if (batches.InnerStride(MatmulPlan::kB) != 0) return;
  if (plan.a.lines == 1) plan.a.line_stride = stride;
  if (stride != plan.a.lines * plan.a.line_stride) return;
  plan.a.lines *= batches.InnerSize();
  if (--batches.rank == 0) batches = {.rank = 1, .sizes = {1}};
}

}  // namespace

absl::StatusOr<Values> Plan(const MatmulOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 2, "a, b"));
  const auto mismatch = [&](const auto&... expected) {
    return Invalid("the inputs have shapes ", ToString(inputs[0].shape()),
                   op.transpose_a ? " (to be transposed)" : "", " and ",
                   ToString(inputs[1].shape()), op.transpose_b ? " (to be transposed)" : "",
                   ", expected ", expected...);
  };
  if (inputs[0].rank() == 0 || inputs[1].rank() == 0) return mismatch("at least one axis each");
  if ((op.transpose_a && inputs[0].rank() == 1) || (op.transpose_b && inputs[1].rank() == 1)) {
    return mismatch("at least two axes to transpose");
  }
  Matrices a(inputs[0], !op.transpose_a);
  Matrices b(inputs[1], op.transpose_b);
  if (a.depth != b.depth) {
    return mismatch("a's ", a.depth, " columns to match b's ", b.depth, " rows");
  }
  const Dims batch_shape = WidestShape(a.batch_shape, b.batch_shape);
  const auto a_strides = BroadcastStrides(a.batch_shape, a.batch_strides, batch_shape);
  const auto b_strides = BroadcastStrides(b.batch_shape, b.batch_strides, batch_shape);
  if (!a_strides || !b_strides) return mismatch("leading axes that broadcast");
  TM_ASSIGN_OR_RETURN(const DType dtype, ProductType(op, a.factor.type, b.factor.type, builder));

  TensorType type = {dtype, batch_shape};
  if (inputs[0].rank() > 1) type.shape.push_back(a.factor.lines);
  if (inputs[1].rank() > 1) type.shape.push_back(b.factor.lines);
  if (a.depth == 0) {
    if (const absl::Status status = CheckType(type); !status.ok()) return At(status, "the result");
    return Values{builder.Filled(std::move(type), int64_t{0})};
  }
  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor(std::move(type)));
  if (result.empty()) return Values{result};

  MatmulPlan plan = {
      .batches = MergeAxes(Zip(batch_shape, *a_strides, *b_strides)),
      .a = a.factor,
      .b = b.factor,
      .depth = a.depth,
      .compute_type = SummingType(a.factor.type, b.factor.type, dtype, a.depth),
      .output_type = dtype,
  };
  JoinBatches(plan);
  if (plan.b.lines == 1 && plan.a.lines > 1) {
    std::swap(a.start, b.start);
    std::swap(plan.a, plan.b);
    std::swap(plan.batches.strides[MatmulPlan::kA], plan.batches.strides[MatmulPlan::kB]);
    JoinBatches(plan);
  }
  builder.Emit(KernelKind::kMatmul, {a.start, b.start}, {result.start}).matmul = plan;
  return Values{result};
}

// Arithmetic counts as the bytes that a core moves in the same time.
Cost CostOf(const MatmulPlan& plan, const Kernel& /*kernel*/) {
  constexpr double kBytesToStartAMatrix = 64;
  // A GPU's kernel for the other types is plain, and some cards are slow at float64.
  constexpr double kMostPlainTermsOnGpu = 0x1p36;
  const bool tuned = plan.compute_type == DType::kFloat32;
  const double bytes_per_term = tuned ? 0.25 : plan.compute_type == DType::kFloat64 ? 1 : 4;
  const auto depth = static_cast<double>(plan.depth);
  const auto read = [depth](const MatmulPlan::Factor& factor) {
    return static_cast<double>(factor.lines) * depth * ElementBytes(factor.type);
  };
  const auto results = static_cast<double>(plan.Rows() * plan.RowLength());
  Cost cost = {Count(plan.batches) * (read(plan.a) + read(plan.b) + kBytesToStartAMatrix) +
               results * (ElementBytes(plan.output_type) + depth * bytes_per_term)};
  cost.too_long_for_gpu =
      cost.effort() > Cost::kLongestOnGpu || (!tuned && results * depth > kMostPlainTermsOnGpu);
  return cost;
}

// Every sum is below 2^24, and so exact.
std::optional<Probe> ProbeOf(Tag<MatmulPlan>, int64_t bytes) {
  const ProgramInput queries = {.type = {DType::kFloat32, {8, Probe::kRowLength}}};
  return Probe{{queries, Probe::Matrix(bytes)}, MatmulOp{.transpose_b = true}};
}

}  // namespace tensormill::plan
