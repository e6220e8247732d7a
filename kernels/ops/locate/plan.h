// The first half of every scatter and gather: indices become checked slots in the server's memory.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/plan/builder.h"

namespace tensormill::plan {

// Which axes of the data the indices choose along.
struct Indexing {
  // Whether the last axis of the indices holds tuples. If not, each index stands alone.
  bool tuples = false;
  int first_axis = 0;
  int axis_count = 1;
  // On this many leading axes, bar `first_axis`, an index's own position is its position in the
  // data.
  int shared_axes = 0;
  // Whether an index that is negative or past the end gives Slots::invalid, and no error.
  bool tolerant = false;

  int end_axis() const { return first_axis + axis_count; }
  // The shape of the indices, with one element for each tuple.
  Dims TupleShape(const Value& indices) const;
};

// Each checks the indices' shape against the data's.
absl::StatusOr<Indexing> TupleIndexing(const Value& data, const Value& indices, int64_t batch_dims);
absl::StatusOr<Indexing> ElementIndexing(const Value& data, const Value& indices, int64_t axis);

struct Slots {
  Value value;
  // The slot of the data's element zero. It is not 0 where strides are negative, since no slot is.
  int64_t origin;
  // If the indexing is tolerant, the slot after the data's last.
  int64_t invalid;
};

// `weights` is what a step along each axis of the data adds to a slot.
absl::StatusOr<Slots> Locate(const Value& indices, const Indexing& indexing, const Dims& data_shape,
                             const Dims& weights, Builder& builder);

}  // namespace tensormill::plan
