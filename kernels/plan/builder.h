// What an op's planner works with: views of buffers, and a list of kernels to add to.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/job.h"
#include "kernels/core/tensor.h"
#include "kernels/plan/program.h"

namespace tensormill::plan {

// A tensor between steps: a view of an input, of the constants, or of a temporary.
struct Value {
  TensorType type;
  Dims strides;  // in elements
  Operand start;

  DType dtype() const { return type.dtype; }
  const Dims& shape() const { return type.shape; }
  int rank() const { return type.rank(); }
  bool empty() const { return type.count() == 0; }

  // The address that lies `elements` after element zero.
  Operand Shifted(int64_t elements) const {
    return {start.buffer, start.offset_bytes + elements * ElementBytes(type.dtype)};
  }
};

using Values = absl::InlinedVector<Value, 2>;

// A program whose temporaries are still buffers of their own, numbered after the scratch buffer.
// Each is filled by one step and only read from then on.
struct Draft {
  Program program;
  // Kernels that copy a whole buffer only so that the next one, a Scatter, may change the copy.
  std::vector<int> protective_copies;
};

class Builder {
 public:
  Builder(std::span<const ProgramInput> inputs, std::span<const ProgramOutput> outputs);

  // Declares the next input, which must be inputs[i] on the i-th call.
  absl::StatusOr<Value> AddInput(const ProgramInput& input);

  // Kernels added from now on count to this step.
  void SetStep(int step, std::optional<DType> destination_dtype = {}, int first_input = -1) {
    step_ = step;
    destination_dtype_ = destination_dtype;
    first_input_ = first_input;
  }
  // The step's first input, or null if that is another step's output.
  const ProgramInput* first_input() const {
    return first_input_ < 0 ? nullptr : &inputs_[first_input_];
  }
  // The step's result type where integers need a wider one by default: that of its destination, if
  // that fixes one, or else `wide`.
  DType Widened(DType wide) const { return destination_dtype_.value_or(wide); }

  // A dense temporary. Refuses a type that is too large.
  absl::StatusOr<Value> NewTensor(TensorType type);
  // A vector of `values`, each cast to `dtype`.
  Value Constant(DType dtype, std::span<const double> values);
  // `value`, cast to the dtype, everywhere. It takes one element of memory.
  Value Filled(TensorType type, const Scalar& value);

  // The plan of a new kernel, to be filled in before the next call.
  Kernel::Plan& Emit(KernelKind kind, absl::Span<const Operand> in,
                     std::initializer_list<Operand> out);
  // For messages about the indices of the Locate kernel that was just added.
  void DescribeIndices(const Dims& shape, int first_axis);

  // A dense temporary with the elements of `value`, cast to `dtype`.
  absl::StatusOr<Value> Copy(const Value& value, DType dtype);
  // `value` itself if it is dense and has `dtype`, or else a copy.
  absl::StatusOr<Value> Dense(const Value& value, DType dtype);
  // A copy that the next kernel, a Scatter, may change. It costs nothing if `value` is never needed
  // again.
  absl::StatusOr<Value> Changeable(const Value& value);

  bool IsWholeBuffer(const Value& value) const;
  bool IsTemporary(const Value& value) const;
  bool IsUnreliable(const Value& value) const;
  // Whether an output may take over the memory of `value`.
  bool IsReplaced(const Value& value) const;

  Draft& draft() { return draft_; }

 private:
  Operand AddConstant(int64_t bytes);

  std::span<const ProgramInput> inputs_;
  std::span<const ProgramOutput> outputs_;
  Draft draft_;
  int inputs_added_ = 0;
  int step_ = -1;
  int first_input_ = -1;
  std::optional<DType> destination_dtype_;
};

}  // namespace tensormill::plan
