// A kernel whose result can be computed a block at a time, so that a fused kernel need not store
// it.
//
// The result is dense, and is seen as a matrix of plan.Rows() rows with plan.RowLength() elements
// of plan.output_type. The kernel's file specializes Producer<ItsPlan>, with:
//
//   Producer(const ItsPlan& plan, const KernelArgs& args, Context& context)
//                                       reads only `args.in`, and asks `context` only ShouldStop
//   void Produce(const Block& block, void* out)    `out` is dense (rows, columns)
//
// A producer serves one thread, lives on its stack and may keep what it has worked out. Blocks come
// in any order, but mostly along a row.
#pragma once

#include <cstdint>

namespace tensormill::cpu {

struct Block {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

template <typename KernelPlan>
class Producer;

}  // namespace tensormill::cpu
