// The walk that Reduce and IndexReduce share: it brings any layout to one of a fold's two kernels.
//
// For each tile of the kept axes, tiles of the reduced axes are folded and merged in order. Long
// dense rows and wide dense columns are read where they lie. Anything else (short rows, gaps, other
// types) is first packed into whichever of the two forms fills vectors. If the kept tiles are too
// few for the threads, the reduced axes are cut into parts too. The cuts depend only on the plan
// and the number of threads, so the bits do not depend on timing.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/simd/fold.h"
#include "kernels/cpu/tiling.h"

namespace tensormill::cpu {

class LazyTensor;

class Sweep {
 public:
  // Takes the final states of a kept tile, and may overwrite them. `lazy` is the input, if that is
  // not in memory.
  using Finish = absl::FunctionRef<void(const Tile& kept, simd::States states, LazyTensor* lazy)>;

  // The input is tensor 0 of both loops, which must outlive the sweep. If `fused` is not null, it
  // makes the input.
  template <int kTensors>
  Sweep(const Loop<kTensors>& kept, const Loop<1>& reduced, DType input_type,
        const simd::Fold& fold, const FusedPlan* fused, int threads)
      : fused_(fused),
        kept_strides_(kept.strides[0]),
        reduced_(reduced),
        input_type_(input_type),
        fold_(fold),
        kept_tiles_(kept),
        reduced_tiles_(reduced) {
    ChooseTiles({kept.Count(), kept.InnerSize(), kept.InnerStride(0)}, threads);
  }

  bool by_columns() const { return form_ != Form::kRows; }
  int64_t WorkspaceBytes() const;
  void Run(const KernelArgs& args, Context& context, Finish finish) const;

 private:
  enum class Form : uint8_t {
    kRows,
    kColumns,
    kNarrowColumns,  // dense, so that many rows side by side pass for one wide row
  };
  struct Side {
    int64_t count;
    int64_t inner_size;
    int64_t inner_stride;
  };
  class Worker;

  int64_t ElementCostBytes() const;
  void ChooseTiles(const Side& kept, int threads);
  int64_t PlaneBytes(int plane) const;
  simd::States PartStates(char* workspace, int64_t item) const;

  const FusedPlan* fused_;
  Strides kept_strides_;
  const Loop<1>& reduced_;
  DType input_type_;
  simd::Fold fold_;
  Form form_ = Form::kRows;
  Tiling kept_tiles_;
  Tiling reduced_tiles_;
  int64_t parts_ = 1;
};

}  // namespace tensormill::cpu
