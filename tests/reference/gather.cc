#include "kernels/core/status_macros.h"
#include "tests/reference/ops.h"
#include "tests/reference/places.h"

namespace tensormill::reference {
namespace {

absl::StatusOr<Places> Locate(const GatherOp& op, const Dims& data, const Tensor& indices) {
  if (op.mode == GatherOp::Mode::kAxis) return PlacesAlongAxis(data, indices, op.axis);
  if (op.mode == GatherOp::Mode::kNd) return PlacesOfTuples(data, indices, op.batch_dims);
  return PlacesOfElements(data, indices, op.axis);
}

}  // namespace

absl::StatusOr<Expected> Gather(const GatherOp& op, const Tensor& data, const Tensor& indices) {
  TM_ASSIGN_OR_RETURN(const Places places, Locate(op, data.shape(), indices));
  Tensor result(data.dtype(), places.shape);
  for (int64_t i = 0; i < std::ssize(places.positions); ++i) {
    result.SetBits(i, data.Bits(places.positions[i]));
  }
  return Expected::Exactly(result);
}

}  // namespace tensormill::reference
