#include "kernels/ops/locate/plan.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

Dims Indexing::TupleShape(const Value& indices) const {
  return Part(indices.shape(), 0, indices.rank() - (tuples ? 1 : 0));
}

absl::StatusOr<Indexing> TupleIndexing(const Value& data, const Value& indices,
                                       int64_t batch_dims) {
  if (indices.rank() == 0) {
    return Invalid("indices is a scalar, expected at least one axis: the last holds coordinates");
  }
  const int most = std::min(data.rank(), indices.rank() - 1);
  if (batch_dims < 0 || batch_dims > most) {
    return Invalid("batch_dims is ", batch_dims, ", outside [0, ", most, "]");
  }
  const auto batch = static_cast<int>(batch_dims);
  if (Part(indices.shape(), 0, batch) != Part(data.shape(), 0, batch)) {
    return Invalid("indices has shape ", ToString(indices.shape()), ", expected it to start with ",
                   ToString(Part(data.shape(), 0, batch)), " as data does");
  }
  const int64_t length = indices.shape().back();
  if (length > data.rank() - batch) {
    return Invalid("indices has shape ", ToString(indices.shape()), ", so tuples of ", length,
                   ", expected at most ", data.rank() - batch, " for data ", ToString(data.type));
  }
  return Indexing{true, batch, static_cast<int>(length), batch};
}

absl::StatusOr<Indexing> ElementIndexing(const Value& data, const Value& indices, int64_t axis) {
  TM_ASSIGN_OR_RETURN(const int along, CheckAxis(axis, data.rank(), "axis"));
  if (indices.rank() != data.rank()) {
    return Invalid("indices has shape ", ToString(indices.shape()), ", expected rank ", data.rank(),
                   " as data has");
  }
  for (int other = 0; other < data.rank(); ++other) {
    if (other != along && indices.shape()[other] > data.shape()[other]) {
      return Invalid("indices has size ", indices.shape()[other], " on axis ", other,
                     ", expected at most data's ", data.shape()[other]);
    }
  }
  return Indexing{false, along, 1, data.rank()};
}

absl::StatusOr<Slots> Locate(const Value& indices, const Indexing& indexing, const Dims& data_shape,
                             const Dims& weights, Builder& builder) {
  if (!IsInteger(indices.dtype())) {
    return Invalid("indices is ", DTypeName(indices.dtype()), ", expected an integer type");
  }
  const Dims shape = indexing.TupleShape(indices);
  LocatePlan plan{
      .components = indexing.axis_count,
      .component_stride = indexing.tuples ? indices.strides.back() : 0,
      .index_type = indices.dtype(),
      .tolerant = indexing.tolerant,
  };
  int64_t span = 0;
  const auto reach = [&](int64_t size, int64_t weight) {
    const int64_t distance = std::max<int64_t>(size - 1, 0) * weight;
    span += std::abs(distance);
    plan.first_slot -= std::min<int64_t>(distance, 0);
  };
  Dims position_weights(shape.size(), 0);
  for (int axis = 0; axis < indexing.shared_axes; ++axis) {
    if (axis == indexing.first_axis) continue;
    position_weights[axis] = weights[axis];
    reach(shape[axis], weights[axis]);
  }
  for (int c = 0; c < plan.components; ++c) {
    plan.sizes[c] = data_shape[indexing.first_axis + c];
    plan.weights[c] = weights[indexing.first_axis + c];
    reach(plan.sizes[c], plan.weights[c]);
  }
  if (plan.tolerant) {
    plan.invalid_slot = 1;
    for (size_t axis = 0; axis < weights.size(); ++axis) {
      plan.invalid_slot += std::max<int64_t>(data_shape[axis] - 1, 0) * std::abs(weights[axis]);
    }
  }
  plan.slot_type = std::max(span, plan.invalid_slot) < UINT32_MAX ? DType::kUInt32 : DType::kInt64;

  TM_ASSIGN_OR_RETURN(const Value slots, builder.NewTensor({plan.slot_type, {Product(shape)}}));
  if (!slots.empty()) {
    plan.tuples = MergeAxes(Zip(shape, indices.strides, position_weights));
    const Operand source = plan.components > 0 ? indices.start : Operand{};
    builder.Emit(KernelKind::kLocate, {source}, {slots.start}).locate = plan;
    builder.DescribeIndices(indices.shape(), indexing.first_axis);
  }
  return Slots{slots, plan.first_slot, plan.invalid_slot};
}

Cost CostOf(const LocatePlan& plan, const Kernel& /*kernel*/) {
  return {Count(plan.tuples) *
          (plan.components * ElementBytes(plan.index_type) + ElementBytes(plan.slot_type))};
}

// It is measured with the Scatter or Gather that follows it.
std::optional<Probe> ProbeOf(Tag<LocatePlan>, int64_t /*bytes*/) { return std::nullopt; }

}  // namespace tensormill::plan
