#include "kernels/core/status_macros.h"
#include "tests/reference/ops.h"
#include "tests/reference/places.h"

namespace tensormill::reference {
namespace {

absl::StatusOr<Places> Locate(const GatherOp& op, const Dims& data, const Tensor& indices) {
  const Outside outside = op.fill ? Outside::kHasNoPlace : Outside::kWrapsOrFails;
  if (op.mode == GatherOp::Mode::kAxis) return PlacesAlongAxis(data, indices, op.axis, outside);
  if (op.mode == GatherOp::Mode::kNd) return PlacesOfTuples(data, indices, op.batch_dims, outside);
  return PlacesOfElements(data, indices, op.axis, outside);
}

}  // namespace

absl::StatusOr<Expected> Gather(const GatherOp& op, const Tensor& data, const Tensor& indices) {
  TM_ASSIGN_OR_RETURN(const Places places, Locate(op, data.shape(), indices));
  Tensor result(data.dtype(), places.shape);
  for (int64_t i = 0; i < std::ssize(places.positions); ++i) {
    if (places.positions[i] == Places::kNone) {
      result.Set(i, std::visit([](auto number) { return static_cast<Real>(number); }, *op.fill));
    } else {
      result.SetBits(i, data.Bits(places.positions[i]));
    }
  }
  return Expected::Exactly(result);
}

}  // namespace tensormill::reference
