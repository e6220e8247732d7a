// The geometry of Reorder: which element of the input goes where in the result.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/ops/reorder/op.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/builder.h"

namespace tensormill::plan {

// A box of elements. Strides and offsets follow ReorderPlan::Tensor, in elements: from the source's
// element zero, in the dense result, and along the channels.
struct Piece {
  Axes<3> axes;
  std::array<int64_t, 3> offsets{};
};

struct Arrangement {
  Value source;  // the input, sliced and flipped
  Dims shape;    // of the result
  // Never empty boxes. There are several only where channels end in the middle of a block.
  absl::InlinedVector<Piece, 1> pieces;
  std::optional<Piece> padding;     // of a blocked result
  std::optional<int64_t> channels;  // how many, if the op has a channel axis
};

absl::StatusOr<Arrangement> Arrange(const ReorderOp& op, const Value& x);

}  // namespace tensormill::plan
