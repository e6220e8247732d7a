// What the benchmark times: one op each, on seeded random inputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/core/ops.h"
#include "kernels/core/tensor.h"
#include "tests/reference/case.h"

namespace tensormill::bench {

struct Input {
  DType dtype;
  Dims shape;
  // For indices: what consecutive elements stay below, repeating.
  Dims bounds;
  // A view of the dense tensor of `shape`: every so many elements of each axis, then permuted.
  Dims steps;
  Dims permutation;
};

struct Workload {
  bool IsScatter() const { return std::holds_alternative<ScatterOp>(op); }
  // Makes the inputs. An IndexReduce is asked for its index alone.
  reference::Case MakeCase() const;

  std::string name;
  Op op;
  std::vector<Input> inputs;
};

// Eleven jobs from video and inference pipelines.
std::vector<Workload> MainWorkloads();
// Awkward shapes, views and types of every op, to show where speed falls off.
std::vector<Workload> SweepWorkloads();

}  // namespace tensormill::bench
