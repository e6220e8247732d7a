// Reorder: a view where it only renames elements, and otherwise one kernel for each piece of the
// arrangement. Every kind of arithmetic reaches kernels as two arrays, scale and shift.
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/ops/reorder/arrange.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

using Arithmetic = ReorderPlan::Arithmetic;

// The inputs after x; null where absent.
struct Extras {
  const Value* scale = nullptr;
  const Value* zero_point = nullptr;
  const Value* old = nullptr;
};

struct Coefficients {
  Operand scale;
  Operand shift;
  bool per_channel = false;
};

Arithmetic ArithmeticOf(const ReorderOp& op) {
  if (std::holds_alternative<ReorderOp::Quantize>(op.arithmetic)) return Arithmetic::kQuantize;
  if (std::holds_alternative<ReorderOp::Dequantize>(op.arithmetic)) return Arithmetic::kDequantize;
  if (const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic)) {
    if (!affine->divisor.empty()) return Arithmetic::kDivide;
    if (!affine->scale.empty() || !affine->shift.empty()) return Arithmetic::kMultiply;
  }
  return op.accumulate ? Arithmetic::kAccumulateOnly : Arithmetic::kCast;
}

absl::StatusOr<Extras> FindExtras(const ReorderOp& op, Arithmetic arithmetic, Inputs inputs) {
  if (arithmetic == Arithmetic::kQuantize && op.accumulate) {
    return Invalid("accumulate is set, expected none with quantize");
  }
  const size_t old = op.accumulate ? 1 : 0;
  Extras extras;
  if (arithmetic == Arithmetic::kQuantize || arithmetic == Arithmetic::kDequantize) {
    if (inputs.size() == 3 + old) {
      extras.zero_point = &inputs[2];
    } else {
      TM_RETURN_IF_ERROR(ExpectInputs(inputs, 2 + old,
                                      old != 0 ? "x, scale, old; a zero point may follow the scale"
                                               : "x, scale; a zero point may follow"));
    }
    extras.scale = &inputs[1];
  } else {
    TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1 + old, old != 0 ? "x, old" : "x"));
  }
  if (old != 0) extras.old = &inputs.back();
  return extras;
}

absl::StatusOr<DType> ResultType(const ReorderOp& op, Arithmetic arithmetic, DType x,
                                 const Extras& extras, const Builder& builder) {
  const bool affine = arithmetic == Arithmetic::kMultiply || arithmetic == Arithmetic::kDivide;
  const bool asks_for_integers = op.cast.round_nearest || op.cast.saturate;
  const bool quantize = arithmetic == Arithmetic::kQuantize;
  DType usual = x;
  if (extras.old != nullptr) {
    usual = extras.old->dtype();
  } else if (quantize) {
    usual = extras.zero_point != nullptr ? extras.zero_point->dtype() : DType::kUInt8;
  } else if (extras.scale != nullptr) {
    usual = extras.scale->dtype();
  } else if (affine && !IsFloat(x) && !asks_for_integers) {
    usual = builder.Widened(FloatFor(x));
  }
  const DType result = op.dtype.value_or(usual);
  if (asks_for_integers && !IsInteger(result)) {
    return Invalid("the result is ", DTypeName(result), ", expected an integer type for ",
                   op.cast.saturate ? "saturate" : "round_nearest");
  }
  if (extras.scale == nullptr) return result;

  if (!IsFloat(extras.scale->dtype())) {
    return Invalid("scale is ", DTypeName(extras.scale->dtype()), ", expected a float type");
  }
  if (quantize && (!IsInteger(result) || ElementBytes(result) > 4)) {
    return Invalid("the result is ", DTypeName(result),
                   ", expected an integer type of at most 32 bits for quantize");
  }
  if (!quantize && (!IsInteger(x) || !IsFloat(result))) {
    return Invalid("dequantize is from ", DTypeName(x), " to ", DTypeName(result),
                   ", expected an integer type and a float type");
  }
  const DType quantized = quantize ? result : x;
  if (extras.zero_point != nullptr && extras.zero_point->dtype() != quantized) {
    return Invalid("zero point is ", DTypeName(extras.zero_point->dtype()), ", expected ",
                   DTypeName(quantized));
  }
  return result;
}

DType ComputeType(DType source, DType result) {
  return HoldsExactly(DType::kFloat32, source) && HoldsExactly(DType::kFloat32, result)
             ? DType::kFloat32
             : DType::kFloat64;
}

absl::Status CheckCoefficients(const char* name, const Dims& shape,
                               std::optional<int64_t> channels) {
  if (shape.empty() || shape == Dims{1} || (channels && shape == Dims{*channels})) {
    return absl::OkStatus();
  }
  return Invalid(name, " has shape ", ToString(shape), ", expected one value",
                 channels ? absl::StrCat(" or one for each of ", *channels, " channels")
                          : ", or a channel_axis");
}

absl::StatusOr<Coefficients> PlanCoefficients(const ReorderOp& op, const Extras& extras,
                                              DType compute, std::optional<int64_t> channels,
                                              Builder& builder) {
  // Adding -0 changes no number, while adding +0 changes -0.
  const auto list = [&](const std::vector<double>& values, double otherwise) {
    return builder.Constant(
        compute, values.empty() ? std::span(&std::as_const(otherwise), 1) : std::span(values));
  };
  Value scale;
  Value shift;
  const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic);
  if (affine != nullptr) {
    if (!affine->scale.empty() && !affine->divisor.empty()) {
      return Invalid("scale and divisor are both set, expected at most one of them");
    }
    scale = list(affine->divisor.empty() ? affine->scale : affine->divisor, 1.0);
    shift = list(affine->shift, -0.0);
  } else {
    scale = *extras.scale;
    shift = extras.zero_point != nullptr ? *extras.zero_point : list({}, 0.0);
  }
  const bool divides = affine != nullptr && !affine->divisor.empty();
  TM_RETURN_IF_ERROR(CheckCoefficients(divides ? "divisor" : "scale", scale.shape(), channels));
  TM_RETURN_IF_ERROR(
      CheckCoefficients(affine != nullptr ? "shift" : "zero point", shift.shape(), channels));

  const bool per_channel = scale.type.count() != 1 || shift.type.count() != 1;
  const Dims shape{per_channel ? *channels : 1};
  for (Value* value : {&scale, &shift}) {
    const Dims strides = *BroadcastStrides(value->shape(), value->strides, shape);
    TM_ASSIGN_OR_RETURN(*value,
                        builder.Dense({{value->dtype(), shape}, strides, value->start}, compute));
  }
  return Coefficients{scale.start, shift.start, per_channel};
}

std::optional<Value> AsView(const Arrangement& arranged) {
  if (arranged.pieces.size() != 1 || arranged.padding) return std::nullopt;
  Axes<1> source;
  for (const Axis<3>& axis : SortedByStride(arranged.pieces[0].axes, ReorderPlan::kDestination)) {
    source.push_back({axis.size, {axis.strides[ReorderPlan::kSource]}});
  }
  const std::optional<Dims> strides = ReshapeStrides(MergeAxes(source), arranged.shape);
  if (!strides) return std::nullopt;
  return Value{{arranged.source.dtype(), arranged.shape}, *strides, arranged.source.start};
}

// The piece's loop, with the strides of the tensors in `still` set to zero so that more axes merge.
Loop<3> LoopOf(Piece piece, std::initializer_list<ReorderPlan::Tensor> still) {
  for (Axis<3>& axis : piece.axes) {
    for (const ReorderPlan::Tensor tensor : still) axis.strides[tensor] = 0;
  }
  return MergeAxes(SortedByStride(piece.axes, ReorderPlan::kDestination));
}

void ZeroPadding(const Piece& padding, const Value& result, Builder& builder) {
  const Value zero = builder.Filled({result.dtype(), {}}, 0.0);
  const Operand start = result.Shifted(padding.offsets[ReorderPlan::kDestination]);
  builder.Emit(KernelKind::kReorder, {zero.start}, {start}).reorder = {
      .loop = LoopOf(padding, {ReorderPlan::kSource, ReorderPlan::kChannel}),
      .source_type = result.dtype(),
      .destination_type = result.dtype(),
      .compute_type = DType::kFloat32,
      .arithmetic = Arithmetic::kCast,
  };
}

}  // namespace

absl::StatusOr<Values> Plan(const ReorderOp& op, Inputs inputs, Builder& builder) {
  const Arithmetic arithmetic = ArithmeticOf(op);
  TM_ASSIGN_OR_RETURN(const Extras extras, FindExtras(op, arithmetic, inputs));
  const Value& x = inputs[0];
  const bool has_coefficients =
      arithmetic != Arithmetic::kCast && arithmetic != Arithmetic::kAccumulateOnly;
  if (op.channel_axis && !has_coefficients) {
    return Invalid("channel_axis is ", *op.channel_axis,
                   ", expected none: it applies only to affine, quantize and dequantize");
  }
  TM_ASSIGN_OR_RETURN(const DType dtype, ResultType(op, arithmetic, x.dtype(), extras, builder));
  TM_ASSIGN_OR_RETURN(const Arrangement arranged, Arrange(op, x));
  if (arithmetic == Arithmetic::kCast && dtype == x.dtype()) {
    if (const std::optional<Value> view = AsView(arranged)) return Values{*view};
  }

  TM_ASSIGN_OR_RETURN(const Value result, builder.NewTensor({dtype, arranged.shape}));
  const DType compute = ComputeType(x.dtype(), dtype);
  Coefficients coefficients;
  if (has_coefficients) {
    TM_ASSIGN_OR_RETURN(coefficients,
                        PlanCoefficients(op, extras, compute, arranged.channels, builder));
  }
  Value old;
  if (extras.old != nullptr) {
    if (extras.old->type != result.type) {
      return Invalid("old is ", ToString(extras.old->type), ", expected ", ToString(result.type),
                     " as the result is");
    }
    TM_ASSIGN_OR_RETURN(old, builder.Dense(*extras.old, dtype));
  }

  const double factor = op.accumulate.value_or(0);
  const Operand stored_factor =
      op.accumulate ? builder.Constant(compute, {&factor, 1}).start : Operand{};
  for (const Piece& piece : arranged.pieces) {
    const auto [source_offset, result_offset, channel] = piece.offsets;
    Operand scale = coefficients.scale;
    Operand shift = coefficients.shift;
    if (coefficients.per_channel) {
      scale.offset_bytes += channel * ElementBytes(compute);
      shift.offset_bytes += channel * ElementBytes(compute);
    }
    const std::initializer_list<Operand> in = {arranged.source.Shifted(source_offset), scale, shift,
                                               old.Shifted(result_offset), stored_factor};
    builder.Emit(KernelKind::kReorder, in, {result.Shifted(result_offset)}).reorder = {
        .loop =
            coefficients.per_channel ? LoopOf(piece, {}) : LoopOf(piece, {ReorderPlan::kChannel}),
        .source_type = x.dtype(),
        .destination_type = dtype,
        .compute_type = compute,
        .arithmetic = arithmetic,
        .cast = op.cast,
        .accumulate = op.accumulate.has_value(),
        .factor = compute == DType::kFloat32 ? static_cast<float>(factor) : factor,
    };
  }
  if (arranged.padding) ZeroPadding(*arranged.padding, result, builder);
  return Values{result};
}

Cost CostOf(const ReorderPlan& plan, const Kernel& /*kernel*/) {
  return {Count(plan.loop) *
          (ElementBytes(plan.source_type) + ElementBytes(plan.destination_type))};
}

std::optional<Probe> ProbeOf(Tag<ReorderPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, ReorderOp{.arrange = ReorderOp::Permute{}}};
}

}  // namespace tensormill::plan
