#include "kernels/cpu/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "kernels/cpu/context.h"

namespace tensormill::cpu {

int64_t Tile::Offset(Strides strides, int64_t position) const {
  int64_t offset = Offset(strides);
  for (int axis = rank - 1; axis > 0; --axis) {
    offset += position % sizes[axis] * strides[axis];
    position /= sizes[axis];
  }
  return offset + position * strides[0];
}

void Tile::ListOffsets(Strides strides, int64_t* offsets) const {
  offsets[0] = 0;
  int64_t listed = 1;
  for (int axis = rank - 1; axis >= 0; listed *= sizes[axis--]) {
    const int64_t stride = strides[axis];
    for (int64_t step = 1, steps = sizes[axis]; step < steps; ++step) {
      for (int64_t i = 0; i < listed; ++i) offsets[step * listed + i] = offsets[i] + step * stride;
    }
  }
}

bool Tile::IsDense(Strides strides) const {
  int64_t expected = 1;
  for (int axis = rank - 1; axis >= 0; expected *= sizes[axis--]) {
    if (sizes[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool Tile::SameShape(const Tile& other) const {
  return count == other.count && std::equal(sizes, sizes + rank, other.sizes);
}

void Tile::AddPacking(Strides strides, int64_t spacing, Box& box) const {
  for (int axis = rank - 1; axis >= 0; spacing *= sizes[axis--]) {
    box.Add(sizes[axis], strides[axis], spacing);
  }
}

void Tile::AddUnpacking(Strides strides, int64_t spacing, Box& box) const {
  for (int axis = rank - 1; axis >= 0; spacing *= sizes[axis--]) {
    box.Add(sizes[axis], spacing, strides[axis]);
  }
}

Tiling::Tiling(int rank, const int64_t* sizes) : rank_(rank) {
  std::copy_n(sizes, rank, sizes_);
  std::fill_n(extents_, rank, 1);
  for (int i = 0; i < rank; ++i) order_[i] = rank - 1 - i;
}

bool Tiling::GrowAxis(int axis, int64_t wanted, int64_t limit) {
  const int64_t size = sizes_[axis];
  int64_t extent = std::min(wanted, limit / (tile_elements() / extents_[axis]));
  if (extent >= size) {
    extent = size;
  } else if (extent > 1) {
    // Pieces are whole vectors and nearly equal, so that the last is not a sliver.
    const int64_t unit = extent >= 64 ? 64 : extent >= 16 ? 16 : 1;
    extent = RoundUp(CeilDiv(size, CeilDiv(size, extent / unit * unit)), unit);
  }
  extents_[axis] = std::max(extents_[axis], extent);
  return extents_[axis] == size;
}

Tiling& Tiling::Grow(int64_t limit) {
  for (int axis = rank_ - 1; axis >= 0 && GrowAxis(axis, limit, limit);) --axis;
  return *this;
}

Tiling& Tiling::GrowAcross(int64_t limit) {
  if (rank_ > 1) GrowAxis(rank_ - 2, limit, limit);
  return *this;
}

Tiling& Tiling::GrowAlong(Strides strides, int64_t run, int64_t limit) {
  for (int64_t floor = 0; run > 1;) {
    int next = -1;
    for (int axis = 0; axis < rank_; ++axis) {
      const int64_t stride = std::abs(strides[axis]);
      if (stride > floor && (next < 0 || stride < std::abs(strides[next]))) next = axis;
    }
    if (next < 0 || !GrowAxis(next, run, limit)) break;
    floor = std::abs(strides[next]);
    run /= sizes_[next];
  }
  return *this;
}

Tiling& Tiling::WalkAlong(Strides strides) {
  const auto closer = [&](int a, int b) { return std::abs(strides[a]) < std::abs(strides[b]); };
  for (int* next = order_; next != order_ + rank_; ++next) {
    std::rotate(std::upper_bound(order_, next, *next, closer), next, next + 1);
  }
  return *this;
}

int64_t Tiling::count() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank_; ++axis) count *= CeilDiv(sizes_[axis], extents_[axis]);
  return count;
}

int64_t Tiling::tile_elements() const {
  int64_t elements = 1;
  for (int axis = 0; axis < rank_; ++axis) elements *= extents_[axis];
  return elements;
}

Tile Tiling::At(int64_t index) const {
  Tile tile;
  tile.rank = rank_;
  for (const int axis : std::span(order_, rank_)) {
    const int64_t pieces = CeilDiv(sizes_[axis], extents_[axis]);
    tile.origin[axis] = index % pieces * extents_[axis];
    index /= pieces;
  }
  Measure(tile);
  return tile;
}

void Tiling::Advance(Tile& tile) const {
  for (const int axis : std::span(order_, rank_)) {
    tile.origin[axis] += extents_[axis];
    if (tile.origin[axis] < sizes_[axis]) break;
    tile.origin[axis] = 0;
  }
  Measure(tile);
}

void Tiling::Measure(Tile& tile) const {
  tile.count = 1;
  for (int axis = 0; axis < rank_; ++axis) {
    tile.sizes[axis] = std::min(extents_[axis], sizes_[axis] - tile.origin[axis]);
    tile.count *= tile.sizes[axis];
  }
}

}  // namespace tensormill::cpu
