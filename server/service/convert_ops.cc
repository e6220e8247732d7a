// The engine's enums list their values in the order of the .proto's, less any UNSPECIFIED.
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/service/convert.h"
#include "server/service/known_fields.h"

namespace tensormill::service {
namespace {

template <typename Repeated>
Dims ToDims(const Repeated& numbers) {
  return Dims(numbers.begin(), numbers.end());
}

template <typename Kind, typename Enum>
absl::StatusOr<Kind> Required(const char* field, Enum value) {
  if (value == 0) return MissingEnum(field, *google::protobuf::GetEnumDescriptor<Enum>());
  return static_cast<Kind>(value - 1);
}

absl::StatusOr<Op> ToOp(const v1::Reduce& message) {
  TM_ASSIGN_OR_RETURN(const ReduceKind kind, Required<ReduceKind>("op", message.op()));
  return ReduceOp{
      .kind = kind,
      .axes = ToDims(message.axes()),
      .keep_dims = message.keep_dims(),
      .noop_with_empty_axes = message.noop_with_empty_axes(),
      .skip_nan = message.skip_nan(),
      .dtype = FromProto(message.dtype()),
  };
}

absl::StatusOr<Op> ToOp(const v1::IndexReduce& message) {
  IndexReduceOp op{
      .axes = ToDims(message.axes()),
      .keep_dims = message.keep_dims(),
      .last_tie = message.last_tie(),
      .skip_nan = message.skip_nan(),
      .index_dtype = FromProto(message.index_dtype()).value_or(DType::kInt64),
      .index_form = static_cast<IndexReduceOp::IndexForm>(message.index_form()),
      .coordinate_axis = message.coordinate_axis(),
  };
  TM_ASSIGN_OR_RETURN(op.kind, Required<IndexReduceKind>("op", message.op()));
  if (message.has_condition()) {
    const v1::Condition& condition = message.condition();
    TM_ASSIGN_OR_RETURN(const auto kind, Required<Condition::Kind>("condition.op", condition.op()));
    op.condition = {kind, FromProto(condition.value()), FromProto(condition.tolerance())};
  }
  return op;
}

absl::StatusOr<Op> ToOp(const v1::TopK& message) {
  return TopKOp{
      .k = message.k(),
      .axis = message.has_axis() ? message.axis() : -1,
      .smallest = message.smallest(),
      .last_tie = message.last_tie(),
      .index_dtype = FromProto(message.index_dtype()).value_or(DType::kInt64),
  };
}

absl::StatusOr<Op> ToOp(const v1::Scatter& message) {
  return ScatterOp{
      .mode = static_cast<ScatterOp::Mode>(message.mode()),
      .kind = static_cast<ScatterKind>(message.reduction()),
      .axis = message.axis(),
      .unordered = message.unordered(),
  };
}

absl::StatusOr<Op> ToOp(const v1::Gather& message) {
  return GatherOp{
      .mode = static_cast<GatherOp::Mode>(message.mode()),
      .axis = message.axis(),
      .batch_dims = message.batch_dims(),
  };
}

ReorderOp::Affine ToAffine(const v1::Reorder::Affine& affine) {
  return {{affine.scale().begin(), affine.scale().end()},
          {affine.divisor().begin(), affine.divisor().end()},
          {affine.shift().begin(), affine.shift().end()}};
}

absl::Status SetArrangement(const v1::Reorder& message, ReorderOp& op) {
  if (message.has_permute()) op.arrange = ReorderOp::Permute{ToDims(message.permute().axes())};
  if (message.has_layout()) {
    const v1::Reorder::LayoutChange& layout = message.layout();
    ReorderOp::LayoutChange change{.channels = layout.channels()};
    TM_ASSIGN_OR_RETURN(change.source,
                        Required<ReorderOp::Layout>("layout.source", layout.source()));
    TM_ASSIGN_OR_RETURN(change.target,
                        Required<ReorderOp::Layout>("layout.target", layout.target()));
    op.arrange = change;
  }
  if (const bool to_space = message.has_depth_to_space();
      to_space || message.has_space_to_depth()) {
    const v1::Reorder::Blocks& blocks =
        to_space ? message.depth_to_space() : message.space_to_depth();
    op.arrange = ReorderOp::Blocks{to_space, blocks.size(),
                                   static_cast<ReorderOp::Blocks::Order>(blocks.order())};
  }
  return absl::OkStatus();
}

absl::StatusOr<Op> ToOp(const v1::Reorder& message) {
  ReorderOp op{
      .flip = ToDims(message.flip()),
      .dtype = FromProto(message.dtype()),
      .cast = {.round_nearest = message.round_nearest(), .saturate = message.saturate()},
  };
  for (const v1::Reorder::Slice& slice : message.slices()) {
    op.slices.push_back({
        .axis = slice.axis(),
        .start = slice.has_start() ? std::optional(slice.start()) : std::nullopt,
        .stop = slice.has_stop() ? std::optional(slice.stop()) : std::nullopt,
        .step = slice.step() != 0 ? slice.step() : 1,
    });
  }
  TM_RETURN_IF_ERROR(SetArrangement(message, op));
  if (message.has_reshape()) op.reshape = ToDims(message.reshape().shape());
  if (message.has_affine()) op.arithmetic = ToAffine(message.affine());
  if (message.has_quantize()) op.arithmetic = ReorderOp::Quantize{};
  if (message.has_dequantize()) op.arithmetic = ReorderOp::Dequantize{};
  if (message.has_channel_axis()) op.channel_axis = message.channel_axis();
  if (message.has_accumulate()) {
    op.accumulate = message.accumulate().has_factor() ? message.accumulate().factor() : 1;
  }
  return op;
}

absl::StatusOr<Op> ToOp(const v1::Map& message) {
  TM_ASSIGN_OR_RETURN(const MapKind kind, Required<MapKind>("op", message.op()));
  return MapOp{.kind = kind, .dtype = FromProto(message.dtype())};
}

absl::StatusOr<Op> ToOp(const v1::Image& message) {
  ImageOp op{
      .height = message.height(),
      .width = message.width(),
      .filter = static_cast<Filter>(message.filter()),
      .letterbox = message.letterbox(),
      .padding = {message.padding().begin(), message.padding().end()},
      .matrix = static_cast<ImageOp::Matrix>(message.matrix()),
      .full_range = message.full_range(),
      .channels_last = message.channels_last(),
      .dtype = FromProto(message.dtype()),
      .frame_height = message.frame_height(),
      .frame_width = message.frame_width(),
      .batch = message.batch(),
  };
  TM_ASSIGN_OR_RETURN(op.source, Required<ImageOp::Format>("source", message.source()));
  if (message.target() != 0) op.target = static_cast<ImageOp::Format>(message.target() - 1);
  if (message.has_affine()) op.affine = ToAffine(message.affine());
  return op;
}

absl::StatusOr<Op> ToOp(const v1::Nms& message) {
  return NmsOp{
      .max_total = message.max_total(),
      .max_per_class = message.max_per_class(),
      .boxes = static_cast<BoxForm>(message.boxes()),
      .classes = static_cast<NmsOp::Classes>(message.classes()),
      .across_classes = message.across_classes(),
      .window = message.window(),
      .y_first = message.y_first(),
  };
}

absl::Status MissingOp() {
  const google::protobuf::OneofDescriptor& ops = *v1::Step::descriptor()->FindOneofByName("op");
  std::string names;
  for (int i = 0; i < ops.field_count(); ++i) {
    absl::StrAppend(&names, i > 0 ? ", " : "", ops.field(i)->name());
  }
  return Invalid("the op is missing or unknown, expected one of ", names);
}

}  // namespace

absl::StatusOr<Step> FromProto(const v1::Step& step, int index) {
  const auto convert = [&](const auto& message) -> absl::StatusOr<Step> {
    absl::Status status = CheckKnown(step, Depth::kShallow);
    status.Update(CheckKnown(message, Depth::kDeep));
    absl::StatusOr<Op> op = status.ok() ? ToOp(message) : status;
    if (!op.ok()) {
      const auto& name = v1::Step::descriptor()->FindFieldByNumber(step.op_case())->name();
      return At(op.status(), "step ", index, " (", name, ")");
    }
    return Step{*std::move(op),
                {step.inputs().begin(), step.inputs().end()},
                {step.outputs().begin(), step.outputs().end()}};
  };
  switch (step.op_case()) {
    case v1::Step::kReduce:
      return convert(step.reduce());
    case v1::Step::kIndexReduce:
      return convert(step.index_reduce());
    case v1::Step::kTopK:
      return convert(step.top_k());
    case v1::Step::kScatter:
      return convert(step.scatter());
    case v1::Step::kGather:
      return convert(step.gather());
    case v1::Step::kReorder:
      return convert(step.reorder());
    case v1::Step::kMap:
      return convert(step.map());
    case v1::Step::kImage:
      return convert(step.image());
    case v1::Step::kNms:
      return convert(step.nms());
    case v1::Step::OP_NOT_SET:
      break;
  }
  return At(MissingOp(), "step ", index);
}

}  // namespace tensormill::service
