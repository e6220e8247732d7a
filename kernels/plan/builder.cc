#include "kernels/plan/builder.h"

#include <algorithm>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"

namespace tensormill::plan {

Builder::Builder(std::span<const ProgramInput> inputs, std::span<const ProgramOutput> outputs)
    : inputs_(inputs), outputs_(outputs) {
  Program& program = draft_.program;
  program.constants_buffer = static_cast<int>(inputs.size());
  program.scratch_buffer = program.constants_buffer + 1;
  program.buffers.resize(program.scratch_buffer + 1);
  program.buffers[program.constants_buffer].constant = true;
}

absl::StatusOr<Value> Builder::AddInput(const ProgramInput& input) {
  TM_RETURN_IF_ERROR(CheckType(input.type));
  Value value{input.type, input.strides};
  if (!input.strides.empty() && input.strides.size() != input.type.shape.size()) {
    return Invalid("strides are ", ToString(input.strides), ", expected one for each axis of ",
                   ToString(input.type));
  }
  // A stride that is never taken has not been checked, and must stay out of all arithmetic.
  if (input.strides.empty() || value.empty()) value.strides = DenseStrides(value.shape());
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.shape()[axis] == 1) value.strides[axis] = 0;
  }
  TM_ASSIGN_OR_RETURN(const Extent extent, ViewExtent(value.type, value.strides));
  value.start = {inputs_added_++, -extent.begin};
  draft_.program.buffers[value.start.buffer].bytes = extent.bytes();
  return value;
}

absl::StatusOr<Value> Builder::NewTensor(TensorType type) {
  if (const absl::Status status = CheckType(type); !status.ok()) return At(status, "the result");
  std::vector<Buffer>& buffers = draft_.program.buffers;
  buffers.push_back({.bytes = type.bytes()});
  Dims strides = DenseStrides(type.shape);
  return Value{std::move(type), std::move(strides), {static_cast<int>(buffers.size()) - 1, 0}};
}

Operand Builder::AddConstant(int64_t bytes) {
  Program& program = draft_.program;
  const auto offset = static_cast<int64_t>(program.constants.size());
  program.constants.resize(offset + (bytes + 7) / 8 * 8);
  program.buffers[program.constants_buffer].bytes = static_cast<int64_t>(program.constants.size());
  return {program.constants_buffer, offset};
}

Value Builder::Constant(DType dtype, std::span<const double> values) {
  const auto count = static_cast<int64_t>(values.size());
  const Operand start = AddConstant(count * ElementBytes(dtype));
  for (int64_t i = 0; i < count; ++i) {
    StoreAs(dtype, draft_.program.constants.data() + start.offset_bytes, i, values[i]);
  }
  return {{dtype, {count}}, {1}, start};
}

Value Builder::Filled(TensorType type, const Scalar& value) {
  const Operand start = AddConstant(ElementBytes(type.dtype));
  std::byte* element = draft_.program.constants.data() + start.offset_bytes;
  std::visit([&](auto number) { StoreAs(type.dtype, element, 0, number); }, value);
  Dims strides(type.shape.size(), 0);
  return {std::move(type), std::move(strides), start};
}

Kernel::Plan& Builder::Emit(KernelKind kind, absl::Span<const Operand> in,
                            std::initializer_list<Operand> out) {
  draft_.program.kernel_steps.push_back(step_);
  Kernel& kernel = draft_.program.kernels.emplace_back();
  kernel.kind = kind;
  std::copy(in.begin(), in.end(), kernel.in);
  std::copy(out.begin(), out.end(), kernel.out);
  return kernel.plan;
}

void Builder::DescribeIndices(const Dims& shape, int first_axis) {
  Program& program = draft_.program;
  program.index_sources.push_back(
      {static_cast<int>(program.kernels.size()) - 1, shape, first_axis});
}

absl::StatusOr<Value> Builder::Copy(const Value& value, DType dtype) {
  TM_ASSIGN_OR_RETURN(Value copy, NewTensor({dtype, value.shape()}));
  if (copy.empty()) return copy;
  Emit(KernelKind::kReorder, {value.start}, {copy.start}).reorder = {
      .loop = MergeAxes(Zip(value.shape(), value.strides, copy.strides, Dims(value.rank(), 0))),
      .source_type = value.dtype(),
      .destination_type = dtype,
      .compute_type = DType::kFloat32,
      .arithmetic = ReorderPlan::Arithmetic::kCast,
  };
  return copy;
}

absl::StatusOr<Value> Builder::Dense(const Value& value, DType dtype) {
  if (value.dtype() == dtype && IsDense(value.shape(), value.strides)) return value;
  return Copy(value, dtype);
}

absl::StatusOr<Value> Builder::Changeable(const Value& value) {
  if (!value.empty() && IsWholeBuffer(value)) {
    draft_.protective_copies.push_back(static_cast<int>(draft_.program.kernels.size()));
  }
  return Copy(value, value.dtype());
}

bool Builder::IsWholeBuffer(const Value& value) const {
  return value.start.offset_bytes == 0 && IsDense(value.shape(), value.strides) &&
         value.type.bytes() == draft_.program.buffers[value.start.buffer].bytes;
}

bool Builder::IsTemporary(const Value& value) const {
  return value.start.buffer > draft_.program.scratch_buffer;
}

bool Builder::IsUnreliable(const Value& value) const {
  return value.start.buffer < inputs_added_ && inputs_[value.start.buffer].unreliable;
}

bool Builder::IsReplaced(const Value& value) const {
  return std::any_of(outputs_.begin(), outputs_.end(), [&](const ProgramOutput& output) {
    return output.replaces_input == value.start.buffer;
  });
}

}  // namespace tensormill::plan
