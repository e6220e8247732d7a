// Scatter: both modes become "combine row i of the updates into row slots[i] of a copy of the
// data". For Elements, a row is one element. To leave the old values out, a kernel of its own first
// overwrites the rows that have updates with the reduction's identity.
#include "kernels/ops/locate/plan.h"

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

struct UpdateRows {
  Operand start;
  int64_t update_stride;
  int64_t element_stride;
};

// Reads `updates` as a matrix whose columns start at `split`, through a copy if its strides need
// one.
absl::StatusOr<UpdateRows> AsRows(const Value& updates, int split, Builder& builder) {
  const Axes<1> axes = Zip(updates.shape(), updates.strides);
  const Loop<1> rows = MergeAxes(Axes<1>(axes.begin(), axes.begin() + split));
  const Loop<1> columns = MergeAxes(Axes<1>(axes.begin() + split, axes.end()));
  if (rows.rank == 1 && columns.rank == 1) {
    return UpdateRows{updates.start, rows.InnerStride(0), columns.InnerStride(0)};
  }
  TM_ASSIGN_OR_RETURN(const Value dense, builder.Copy(updates, updates.dtype()));
  return UpdateRows{dense.start, columns.Count(), 1};
}

// On bytes where anything but zero is true, max is "or" and min is "and".
ScatterKind OnBools(ScatterKind kind) {
  if (kind == ScatterKind::kAdd) return ScatterKind::kMax;
  return kind == ScatterKind::kMul ? ScatterKind::kMin : kind;
}

}  // namespace

absl::StatusOr<Values> Plan(const ScatterOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 3, "data, indices, updates"));
  const Value& data = inputs[0];
  const Value& indices = inputs[1];
  Value updates = inputs[2];
  const bool nd = op.mode == ScatterOp::Mode::kNd;
  if (nd && op.axis != 0) {
    return Invalid("axis is ", op.axis, ", expected 0: it applies only to mode ELEMENTS");
  }
  if (op.unordered && op.kind != ScatterKind::kAdd && op.kind != ScatterKind::kMul) {
    return Invalid("unordered is set, expected it only with reduction ADD or MUL");
  }
  if (updates.dtype() != data.dtype()) {
    return Invalid("updates is ", DTypeName(updates.dtype()), ", expected ",
                   DTypeName(data.dtype()), " as data is");
  }
  const bool bools = data.dtype() == DType::kBool;
  if (bools && op.kind == ScatterKind::kMean) {
    return Invalid("data is bool, expected numbers for reduction MEAN");
  }
  TM_ASSIGN_OR_RETURN(Indexing indexing, nd ? TupleIndexing(data, indices, 0)
                                            : ElementIndexing(data, indices, op.axis));
  indexing.tolerant = op.drop_invalid;
  const int row_axis = nd ? indexing.end_axis() : data.rank();
  const Dims rows_shape = Part(data.shape(), 0, row_axis);
  const Dims row_shape = Part(data.shape(), row_axis, data.rank());
  const Dims tuple_shape = indexing.TupleShape(indices);
  const TensorType full{data.dtype(), Joined(tuple_shape, row_shape)};
  if (const absl::Status status = CheckType(full); !status.ok()) return At(status, "updates");

  // Once a resident tensor is being changed in place, nothing that is read may vanish.
  if (builder.IsReplaced(data) && builder.IsUnreliable(updates)) {
    TM_ASSIGN_OR_RETURN(updates, builder.Copy(updates, updates.dtype()));
  }
  const std::optional<Dims> strides =
      BroadcastStrides(updates.shape(), updates.strides, full.shape);
  if (!strides) {
    return Invalid("updates has shape ", ToString(updates.shape()), ", expected ",
                   ToString(full.shape), " or a shape that broadcasts to it");
  }

  TM_ASSIGN_OR_RETURN(const Slots slots,
                      Locate(indices, indexing, data.shape(), DenseStrides(rows_shape), builder));
  if (full.count() == 0 || data.empty()) return Values{data};

  TM_ASSIGN_OR_RETURN(const UpdateRows rows, AsRows({full, *strides, updates.start},
                                                    static_cast<int>(tuple_shape.size()), builder));
  TM_ASSIGN_OR_RETURN(const Value result, builder.Changeable(data));
  const ScatterPlan plan{
      .count = Product(tuple_shape),
      .rows = Product(rows_shape),
      .row_length = Product(row_shape),
      .update_stride = rows.update_stride,
      .element_stride = rows.element_stride,
      .old_weight = op.exclude_old ? 0 : 1,
      .kind = bools ? OnBools(op.kind) : op.kind,
      .type = bools ? DType::kUInt8 : data.dtype(),
      .slot_type = slots.value.dtype(),
      .unordered = op.unordered,
      .drops = op.drop_invalid,
  };
  if (op.exclude_old && op.kind != ScatterKind::kNone) {
    ScatterPlan reset = plan;
    reset.update_stride = reset.element_stride = 0;
    reset.kind = ScatterKind::kNone;
    const Operand identity = builder.Filled({plan.type, {}}, IdentityOf(plan.kind)).start;
    builder.Emit(KernelKind::kScatter, {slots.value.start, identity}, {result.start}).scatter =
        reset;
  }
  builder.Emit(KernelKind::kScatter, {slots.value.start, rows.start}, {result.start}).scatter =
      plan;
  return Values{result};
}

Cost CostOf(const ScatterPlan& plan, const Kernel& kernel) {
  const auto row_bytes = static_cast<double>(plan.row_length * ElementBytes(plan.type));
  Cost cost{static_cast<double>(plan.count) * (Cost::kRandomAccessBytes + row_bytes)};
  if (plan.kind == ScatterKind::kMean) {
    // Floats are counted as well as added, and integers are sorted.
    cost.weight = IsFloat(plan.type) ? 1.5 : 16;
    cost.too_long_for_gpu = plan.count > kMaxGpuMeanUpdates;
  }
  if (kernel.in[2].buffer >= 0) {
    const double copied_bytes = 2 * static_cast<double>(plan.rows) * row_bytes;
    cost.weight = (cost.effort() + copied_bytes) / (cost.bytes + copied_bytes);
    cost.bytes += copied_bytes;
  }
  return cost;
}

std::optional<Probe> ProbeOf(Tag<ScatterPlan>, int64_t bytes) {
  const ProgramInput weights{.type = {DType::kFloat32, {bytes / 8}}};
  return Probe{{Probe::Table(), Probe::Points(bytes), weights},
               ScatterOp{.kind = ScatterKind::kAdd}};
}

}  // namespace tensormill::plan
