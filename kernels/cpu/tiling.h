// Cuts a loop into tiles: boxes that are small enough to work on in the first-level cache.
#pragma once

#include <cstdint>

#include "kernels/core/loop.h"
#include "kernels/cpu/box.h"

namespace tensormill::cpu {

// One tensor's row of Loop::strides.
using Strides = const int64_t*;

// A tile's elements are numbered in the loop's order, and a dense copy of it holds them so.
struct Tile {
  int64_t InnerSize() const { return sizes[rank - 1]; }

  // Where a tensor is at the tile's first element.
  int64_t Offset(Strides strides) const {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; ++axis) offset += origin[axis] * strides[axis];
    return offset;
  }
  // Where it is at the tile's `position`-th element.
  int64_t Offset(Strides strides, int64_t position) const;
  // Writes where it is at each element, counted from the first.
  void ListOffsets(Strides strides, int64_t* offsets) const;

  // Whether the tensor holds the tile's elements in order, with no gaps.
  bool IsDense(Strides strides) const;
  bool SameShape(const Tile& other) const;

  // Add the tile's axes to a copy from the tensor into a dense copy whose elements are `spacing`
  // apart, and to a copy back.
  void AddPacking(Strides strides, int64_t spacing, Box& box) const;
  void AddUnpacking(Strides strides, int64_t spacing, Box& box) const;

  int rank = 0;
  int64_t count = 0;
  int64_t origin[kMaxRank];
  int64_t sizes[kMaxRank];
};

// Starts with tiles of one element.
class Tiling {
 public:
  Tiling(int rank, const int64_t* sizes);
  template <int kTensors>
  explicit Tiling(const Loop<kTensors>& loop) : Tiling(loop.rank, loop.sizes) {}

  // Grows tiles along the loop's inner axes, to at most `limit` elements. If nothing else has grown
  // them, each is a range of the loop's steps, and they come in order.
  Tiling& Grow(int64_t limit);
  // Grows tiles along the axis outside the innermost, to at most `limit` elements.
  Tiling& GrowAcross(int64_t limit);
  // Grows tiles along the axes that are innermost in a tensor's memory, until they cover `run` of
  // its elements there or hold `limit` in all.
  Tiling& GrowAlong(Strides strides, int64_t run, int64_t limit);

  // Makes tiles follow each other in a tensor's memory, instead of in the loop.
  Tiling& WalkAlong(Strides strides);

  int64_t count() const;
  // Of a tile that no edge cuts short.
  int64_t tile_elements() const;

  Tile At(int64_t index) const;
  void Advance(Tile& tile) const;

  template <typename Body>
  void ForEach(int64_t begin, int64_t end, const Body& body) const {
    Tile tile = At(begin);
    for (int64_t index = begin; index < end; ++index, Advance(tile)) body(tile);
  }

 private:
  // Returns whether tiles now cover the whole axis.
  bool GrowAxis(int axis, int64_t wanted, int64_t limit);
  void Measure(Tile& tile) const;

  int rank_;
  int64_t sizes_[kMaxRank];
  int64_t extents_[kMaxRank];
  int order_[kMaxRank];  // the axis along which tiles advance first, second and so on
};

}  // namespace tensormill::cpu
