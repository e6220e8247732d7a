// The stages of a request that is placed on a GPU, and has kernels that only the host runs.
//
// Each such kernel is a stage, and so is each run of kernels between them. What one stage leaves
// for another stays in the GPU's memory, and a host stage copies its own operands from and to
// there. Any stage can fail, so none may update a tensor in place.
#pragma once

#include <vector>

#include "kernels/plan/program.h"
#include "server/engine/rates.h"
#include "server/engine/stage.h"

namespace tensormill {

struct Split {
  Stages stages;
  // The buffers that outlast a stage. A run puts GPU memory in their place, as kInPlace, and adds
  // what they were to the end of its table, or an unused buffer if they were on the GPU already.
  std::vector<int> carried;
  Traffic handovers;  // to and from the host stages
};

// `program` outlives the result. A run's table has `buffer_count` buffers before those are added.
Split SplitAtHostKernels(const Program& program, int buffer_count);

}  // namespace tensormill
