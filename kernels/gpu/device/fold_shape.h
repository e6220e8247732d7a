// How a reduction is spread over threads. This is host code, the same for every op and type.
#pragma once

#include <cstdint>

#include "kernels/core/loop.h"
#include "kernels/gpu/device/walk.h"

namespace tensormill::gpu {

// A thread loads packs: `lanes` adjacent elements in one access, or single elements. It has this
// many loads in flight.
TM_PORTABLE constexpr int FoldDepth(int lanes) { return lanes == 1 ? 8 : 4; }

// What a thread takes of a short fold.
inline constexpr int kShortOutputs = 4;

struct FoldProblem {
  const char* data;
  int element_bytes;
  Loop<1> kept;
  Loop<1> reduced;
  int max_steps;  // the most elements that one accumulator may take
  bool may_pack;  // whether the op has a kernel for packs of this width
};

struct FoldShape {
  // Rows: a team of threads reads along each output's elements.
  // Columns: neighbouring threads serve neighbouring outputs, and a team stands across them.
  bool by_columns;
  // Instead of either: so few elements for an output that a thread takes several outputs whole.
  // Positions and offsets then fit in 32 bits.
  bool is_short;
  int lanes;
  int team;  // threads of a block that share an output; for rows, a power of two

  Walk kept;
  Walk reduced;
  int64_t outputs;
  int64_t length;  // of the reduced walk

  // The reduced walk is cut into slices of `slice_length` (rows count in packs), a block for each.
  // With more than one part for each output, a second kernel merges them.
  int64_t slices;
  int64_t slice_length;
  Divisor blocks_per_slice;
  int64_t parts;

  // Rows only: a row may start and end between two packs.
  bool ragged;

  // Columns only. Interleaved channels that do not fill a pack, such as three of RGB, are read as
  // `fold` times as many columns of that many fewer rows, and each copy is a part of its own.
  int64_t columns;
  Divisor block_packs;  // across a block
  Divisor fold;
  Divisor channels;
};

FoldShape ShapeFold(const FoldProblem& problem, int64_t resident_blocks);

}  // namespace tensormill::gpu
