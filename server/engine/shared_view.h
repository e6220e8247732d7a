// Checks a caller's view of a segment against its type and the segment's size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/engine/request.h"

namespace tensormill {

struct MappedView {
  std::shared_ptr<Segment> segment;
  int64_t begin = 0;  // the bytes that the view spans
  int64_t end = 0;
  Dims strides;  // in elements; none if it is dense

  std::byte* data() const { return segment->data() + begin; }
  bool Overlaps(const MappedView& other) const {
    return segment->IsSameFile(*other.segment) &&
           std::max(begin, other.begin) < std::min(end, other.end);
  }
};

// Such as `segment "frame"` or `attached memory 3`.
std::string DescribeSegment(const SharedView& view);

// `type` has passed CheckType.
absl::StatusOr<MappedView> MapView(const SharedView& view, const TensorType& type,
                                   SharedMemory::Access access, const Peer& peer,
                                   SharedMemory& memory);

}  // namespace tensormill
