#include "client/cpp/internal/wire.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

// Clamps, so that the server refuses an axis such as 2^32 instead of seeing 0.
int32_t Axis(int64_t axis) {
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<int32_t>(std::clamp<int64_t>(axis, Limits::min(), Limits::max()));
}

void SetAxes(const Dims& axes, google::protobuf::RepeatedField<int32_t>* wire) {
  for (const int64_t axis : axes) wire->Add(Axis(axis));
}

void Set(const ReduceOp& op, v1::Step& step) {
  v1::Reduce& wire = *step.mutable_reduce();
  wire.set_op(ToWire(op.kind));
  SetAxes(op.axes, wire.mutable_axes());
  wire.set_keep_dims(op.keep_dims);
  wire.set_noop_with_empty_axes(op.noop_with_empty_axes);
  wire.set_skip_nan(op.skip_nan);
  if (op.dtype) wire.set_dtype(ToWire(*op.dtype));
}

void Set(const IndexReduceOp& op, v1::Step& step) {
  v1::IndexReduce& wire = *step.mutable_index_reduce();
  wire.set_op(ToWire(op.kind));
  SetAxes(op.axes, wire.mutable_axes());
  wire.set_keep_dims(op.keep_dims);
  wire.set_last_tie(op.last_tie);
  wire.set_skip_nan(op.skip_nan);
  wire.set_index_dtype(ToWire(op.index_dtype));
  wire.set_index_form(ToWire(op.index_form));
  wire.set_coordinate_axis(Axis(op.coordinate_axis));
  if (!op.condition) return;
  v1::Condition& condition = *wire.mutable_condition();
  condition.set_op(ToWire(op.condition->kind));
  if (ExactValue(op.condition->value) != 0) ToWire(op.condition->value, *condition.mutable_value());
  if (ExactValue(op.condition->tolerance) != 0) {
    ToWire(op.condition->tolerance, *condition.mutable_tolerance());
  }
}

void Set(const TopKOp& op, v1::Step& step) {
  v1::TopK& wire = *step.mutable_top_k();
  wire.set_k(op.k);
  wire.set_axis(Axis(op.axis));
  wire.set_smallest(op.smallest);
  wire.set_last_tie(op.last_tie);
  wire.set_index_dtype(ToWire(op.index_dtype));
}

void Set(const ScatterOp& op, v1::Step& step) {
  v1::Scatter& wire = *step.mutable_scatter();
  wire.set_mode(ToWire(op.mode));
  wire.set_reduction(ToWire(op.kind));
  wire.set_axis(Axis(op.axis));
  wire.set_unordered(op.unordered);
}

void Set(const GatherOp& op, v1::Step& step) {
  v1::Gather& wire = *step.mutable_gather();
  wire.set_mode(ToWire(op.mode));
  wire.set_axis(Axis(op.axis));
  wire.set_batch_dims(Axis(op.batch_dims));
}

void SetArrangement(const ReorderOp& op, v1::Reorder& wire) {
  if (const auto* permute = std::get_if<ReorderOp::Permute>(&op.arrange)) {
    SetAxes(permute->axes, wire.mutable_permute()->mutable_axes());
  } else if (const auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) {
    wire.mutable_layout()->set_source(ToWire(change->source));
    wire.mutable_layout()->set_target(ToWire(change->target));
    wire.mutable_layout()->set_channels(change->channels);
  } else if (const auto* blocks = std::get_if<ReorderOp::Blocks>(&op.arrange)) {
    auto* out = blocks->to_space ? wire.mutable_depth_to_space() : wire.mutable_space_to_depth();
    out->set_size(blocks->size);
    out->set_order(ToWire(blocks->order));
  }
}

void SetAffine(const ReorderOp::Affine& affine, v1::Reorder::Affine& wire) {
  wire.mutable_scale()->Assign(affine.scale.begin(), affine.scale.end());
  wire.mutable_divisor()->Assign(affine.divisor.begin(), affine.divisor.end());
  wire.mutable_shift()->Assign(affine.shift.begin(), affine.shift.end());
}

void SetArithmetic(const ReorderOp& op, v1::Reorder& wire) {
  if (const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic)) {
    SetAffine(*affine, *wire.mutable_affine());
  } else if (std::holds_alternative<ReorderOp::Quantize>(op.arithmetic)) {
    wire.mutable_quantize();
  } else if (std::holds_alternative<ReorderOp::Dequantize>(op.arithmetic)) {
    wire.mutable_dequantize();
  }
}

void Set(const ReorderOp& op, v1::Step& step) {
  v1::Reorder& wire = *step.mutable_reorder();
  for (const ReorderOp::Slice& slice : op.slices) {
    v1::Reorder::Slice& out = *wire.add_slices();
    out.set_axis(Axis(slice.axis));
    if (slice.start) out.set_start(*slice.start);
    if (slice.stop) out.set_stop(*slice.stop);
    out.set_step(slice.step);
  }
  SetAxes(op.flip, wire.mutable_flip());
  SetArrangement(op, wire);
  if (op.reshape) {
    wire.mutable_reshape()->mutable_shape()->Assign(op.reshape->begin(), op.reshape->end());
  }
  SetArithmetic(op, wire);
  if (op.channel_axis) wire.set_channel_axis(Axis(*op.channel_axis));
  if (op.accumulate) wire.mutable_accumulate()->set_factor(*op.accumulate);
  if (op.dtype) wire.set_dtype(ToWire(*op.dtype));
  wire.set_round_nearest(op.cast.round_nearest);
  wire.set_saturate(op.cast.saturate);
}

void Set(const MapOp& op, v1::Step& step) {
  v1::Map& wire = *step.mutable_map();
  wire.set_op(ToWire(op.kind));
  if (op.dtype) wire.set_dtype(ToWire(*op.dtype));
}

void Set(const ImageOp& op, v1::Step& step) {
  v1::Image& wire = *step.mutable_image();
  wire.set_source(ToWire(op.source));
  if (op.target) wire.set_target(ToWire(*op.target));
  wire.set_height(op.height);
  wire.set_width(op.width);
  wire.set_filter(ToWire(op.filter));
  wire.set_letterbox(op.letterbox);
  wire.mutable_padding()->Assign(op.padding.begin(), op.padding.end());
  wire.set_matrix(ToWire(op.matrix));
  wire.set_full_range(op.full_range);
  if (op.affine) SetAffine(*op.affine, *wire.mutable_affine());
  wire.set_channels_last(op.channels_last);
  if (op.dtype) wire.set_dtype(ToWire(*op.dtype));
  wire.set_frame_height(op.frame_height);
  wire.set_frame_width(op.frame_width);
  wire.set_batch(op.batch);
}

void Set(const NmsOp& op, v1::Step& step) {
  v1::Nms& wire = *step.mutable_nms();
  wire.set_max_total(op.max_total);
  wire.set_max_per_class(op.max_per_class);
  wire.set_boxes(ToWire(op.boxes));
  wire.set_classes(ToWire(op.classes));
  wire.set_across_classes(op.across_classes);
  wire.set_window(op.window);
  wire.set_y_first(op.y_first);
}

absl::Status WrongSize(const TensorType& type, size_t got, const char* unit) {
  return absl::InternalError(absl::StrCat("the reply has ", got, unit, " for ", ToString(type)));
}

template <typename Wide, typename Values>
absl::StatusOr<Array> FromValues(const TensorType& type, const Values& values) {
  if (values.size() != type.count()) return WrongSize(type, values.size(), " values");
  TM_ASSIGN_OR_RETURN(Array array, Array::Zeros(type.dtype, type.shape));
  for (int i = 0; i < values.size(); ++i) StoreAs<Wide>(type.dtype, array.data(), i, values[i]);
  return array;
}

}  // namespace

void ToWire(const Scalar& value, v1::Scalar& wire) {
  if (const auto* real = std::get_if<double>(&value)) wire.set_double_value(*real);
  if (const auto* whole = std::get_if<int64_t>(&value)) wire.set_int_value(*whole);
  if (const auto* natural = std::get_if<uint64_t>(&value)) wire.set_uint_value(*natural);
}

void ToWire(const Numbers& numbers, v1::Tensor& wire) {
  wire.mutable_shape()->Assign(numbers.shape.begin(), numbers.shape.end());
  if (numbers.shape.empty() && numbers.values.size() == 1) {
    return ToWire(numbers.values[0], *wire.mutable_fill());
  }
  // One list must hold them all. Whole numbers stay exact past 2^53.
  bool real = false;
  bool negative = false;
  bool huge = false;
  for (const Scalar& value : numbers.values) {
    real |= std::holds_alternative<double>(value);
    negative |= ExactValue(value) < 0;
    huge |= ExactValue(value) > std::numeric_limits<int64_t>::max();
  }
  v1::Values& values = *wire.mutable_values();
  for (const Scalar& value : numbers.values) {
    if (real || (negative && huge)) {
      values.add_doubles(static_cast<double>(ExactValue(value)));
    } else if (huge) {
      values.add_uints(static_cast<uint64_t>(ExactValue(value)));
    } else {
      values.add_ints(static_cast<int64_t>(ExactValue(value)));
    }
  }
}

void ToWire(const Op& op, v1::Step& wire) {
  std::visit([&](const auto& held) { Set(held, wire); }, op);
}

void ToWire(const ToResident& destination, v1::ResidentDestination& wire) {
  wire.set_name(destination.name);
  if (destination.if_version) wire.set_if_version(*destination.if_version);
  wire.set_location(ToWire(destination.location));
  if (destination.ttl) {
    const bool forever = *destination.ttl == absl::InfiniteDuration();
    wire.set_ttl_seconds(forever ? 0 : absl::ToDoubleSeconds(*destination.ttl));
  }
  wire.set_append(destination.append);
  wire.set_durable(destination.durable);
  if (destination.transient) wire.set_transient(*destination.transient);
}

absl::StatusOr<TensorType> TypeFromWire(int dtype,
                                        const google::protobuf::RepeatedField<int64_t>& shape) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (ToWire(static_cast<DType>(i)) != dtype) continue;
    TensorType type{static_cast<DType>(i), Dims(shape.begin(), shape.end())};
    TM_RETURN_IF_ERROR(CheckType(type));
    return type;
  }
  return absl::UnimplementedError(absl::StrCat("this client does not know dtype ", dtype));
}

absl::StatusOr<Array> TakeArray(v1::Tensor& wire) {
  TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(wire));
  if (wire.has_values()) {
    const v1::Values& values = wire.values();
    if (type.dtype == DType::kFloat64) return FromValues<double>(type, values.doubles());
    if (IsFloat(type.dtype)) return FromValues<float>(type, values.floats());
    if (IsSigned(type.dtype)) return FromValues<int64_t>(type, values.ints());
    if (IsUnsigned(type.dtype)) return FromValues<uint64_t>(type, values.uints());
    return FromValues<uint64_t>(type, values.bools());
  }
  if (std::ssize(wire.raw()) != type.bytes()) return WrongSize(type, wire.raw().size(), " bytes");
  const auto bytes = std::make_shared<std::string>(std::move(*wire.mutable_raw()));
  return Array(std::move(type), std::shared_ptr<void>(bytes, bytes->data()));
}

absl::StatusOr<std::vector<ResidentInfo>> FromWire(
    const google::protobuf::RepeatedPtrField<v1::ResidentInfo>& wire) {
  std::vector<ResidentInfo> residents;
  for (const v1::ResidentInfo& resident : wire) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(resident));
    const double ttl = resident.ttl_seconds();
    residents.push_back({resident.name(), std::move(type), resident.version(), resident.device(),
                         ttl > 0 ? absl::Seconds(ttl) : absl::InfiniteDuration(),
                         resident.transient(), resident.lost()});
  }
  return residents;
}

Placement FromWire(v1::RunRequest::Placement wire) {
  if (wire == v1::RunRequest::AUTO) return Placement::kAuto;
  return wire == v1::RunRequest::GPU ? Placement::kGpu : Placement::kCpu;
}

Execution TakeExecution(v1::Execution& wire) {
  auto& kernels = *wire.mutable_kernels();
  return {
      .placement = wire.placement() == v1::RunRequest::GPU ? Placement::kGpu : Placement::kCpu,
      .device = wire.device(),
      .reason = std::move(*wire.mutable_reason()),
      .kernels = {std::make_move_iterator(kernels.begin()), std::make_move_iterator(kernels.end())},
      .queue = absl::Seconds(wire.queue_seconds()),
      .copy_in = absl::Seconds(wire.copy_in_seconds()),
      .compute = absl::Seconds(wire.compute_seconds()),
      .copy_out = absl::Seconds(wire.copy_out_seconds())};
}

absl::Status StatusOf(const v1::RunResponse& reply) {
  return {static_cast<absl::StatusCode>(reply.error().code()), reply.error().message()};
}

}  // namespace tensormill::client::internal
