#include "server/engine/shared_view.h"

#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/plan/strided_copy.h"

namespace tensormill {
namespace {

absl::StatusOr<Dims> ElementStrides(const SharedView& view, const TensorType& type) {
  if (view.stride_bytes.empty()) return DenseStrides(type.shape);
  if (view.stride_bytes.size() != type.shape.size()) {
    return Invalid("strides are ", ToString(view.stride_bytes), ", expected one for each axis of ",
                   ToString(type));
  }
  const int element_bytes = ElementBytes(type.dtype);
  Dims strides(type.shape.size());
  for (int axis = 0; axis < type.rank(); ++axis) {
    // numpy leaves any number in the stride of an axis that is never walked.
    if (type.shape[axis] <= 1 || type.count() == 0) continue;
    if (view.stride_bytes[axis] % element_bytes != 0) {
      return Invalid("strides are ", ToString(view.stride_bytes), ", expected multiples of ",
                     element_bytes, " bytes for ", DTypeName(type.dtype));
    }
    strides[axis] = view.stride_bytes[axis] / element_bytes;
  }
  return strides;
}

absl::StatusOr<std::shared_ptr<Segment>> SegmentOf(const SharedView& view,
                                                   SharedMemory::Access access, const Peer& peer,
                                                   SharedMemory& memory) {
  if (view.attached == 0) return memory.Open(view.name, access, peer);
  if (!view.name.empty())
    return Invalid("the view has both name and attached, expected one or the other");
  if (view.segment != nullptr) return view.segment;
  return absl::NotFoundError(absl::StrCat(
      DescribeSegment(view), " does not exist; it needs an ATTACH on the same direct connection"));
}

}  // namespace

std::string DescribeSegment(const SharedView& view) {
  return view.attached != 0 ? absl::StrCat("attached memory ", view.attached)
                            : "segment " + Quoted(view.name);
}

absl::StatusOr<MappedView> MapView(const SharedView& view, const TensorType& type,
                                   SharedMemory::Access access, const Peer& peer,
                                   SharedMemory& memory) {
  TM_ASSIGN_OR_RETURN(std::shared_ptr<Segment> segment, SegmentOf(view, access, peer, memory));
  if (view.offset_bytes % ElementBytes(type.dtype) != 0) {
    return Invalid("offset is ", view.offset_bytes, ", expected a multiple of ",
                   ElementBytes(type.dtype), " bytes for ", DTypeName(type.dtype));
  }
  TM_ASSIGN_OR_RETURN(Dims strides, ElementStrides(view, type));
  TM_ASSIGN_OR_RETURN(const Extent extent, ViewExtent(type, strides));
  const auto size = static_cast<uint64_t>(segment->bytes());
  const auto reach = static_cast<uint64_t>(extent.end);
  if (view.offset_bytes > size || reach > size - view.offset_bytes) {
    return Invalid(ToString(type), " needs ", reach, " bytes from offset ", view.offset_bytes,
                   ", past the end of ", DescribeSegment(view), ", which has ", size);
  }
  const auto offset = static_cast<int64_t>(view.offset_bytes);
  if (offset + extent.begin < 0) {
    return Invalid(ToString(type), " reaches ", -extent.begin, " bytes back from offset ", offset,
                   ", before the start of ", DescribeSegment(view));
  }
  if (reach > view.max_bytes.value_or(reach)) {
    return Invalid(ToString(type), " needs ", reach, " bytes, expected at most ", *view.max_bytes);
  }
  if (access == SharedMemory::Access::kWrite && !HasDistinctElements(type.shape, strides)) {
    return Invalid("strides ", ToString(view.stride_bytes), " make the elements of ",
                   ToString(type), " overlap or interleave, expected each axis to nest in another");
  }
  if (IsDense(type.shape, strides)) strides.clear();
  return MappedView{std::move(segment), offset + extent.begin, offset + extent.end,
                    std::move(strides)};
}

}  // namespace tensormill
