// docs/ops.md as code: serial, slow and obvious, with nothing taken from the planner or a back end.
// Ops must be valid. The only error is a bad index, worded as the contract words it.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/ops.h"
#include "tests/reference/expected.h"
#include "tests/reference/tensor.h"

namespace tensormill::reference {

struct IndexAndValue {
  Expected index;
  Expected value;
};

Expected Reduce(const ReduceOp& op, const Tensor& x);
IndexAndValue IndexReduce(const IndexReduceOp& op, const Tensor& x);
IndexAndValue TopK(const TopKOp& op, const Tensor& x);
absl::StatusOr<Expected> Scatter(const ScatterOp& op, const Tensor& data, const Tensor& indices,
                                 const Tensor& updates);
absl::StatusOr<Expected> Gather(const GatherOp& op, const Tensor& data, const Tensor& indices);
Expected Reorder(const ReorderOp& op, const std::vector<Tensor>& inputs);
Expected Map(const MapOp& op, const Tensor& a, const Tensor& b);
Expected Image(const ImageOp& op, const std::vector<Tensor>& inputs);
std::vector<Expected> Nms(const NmsOp& op, const std::vector<Tensor>& inputs);

// The shape that both broadcast to.
Dims BroadcastShape(const Dims& a, const Dims& b);
// The type that Map's inputs meet in, if there is one.
std::optional<DType> CommonType(DType a, DType b);

// An op's outputs, in its order. Its file defines this, unless case.cc makes it of the above.
using Results = absl::StatusOr<std::vector<Expected>>;
#define TM_DECLARE(Name, name) Results Apply(const Name##Op& op, const std::vector<Tensor>& inputs);
TM_FOR_EACH_OP(TM_DECLARE)
#undef TM_DECLARE
Results Apply(const Op& op, const std::vector<Tensor>& inputs);

}  // namespace tensormill::reference
