// How much work a kernel is, on any device.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/core/job.h"

namespace tensormill {

// One kernel's own account of its work, in bytes.
struct Cost {
  // A random access costs a cache line, however little of it is used.
  static constexpr double kRandomAccessBytes = 64;
  // The most effort that a GPU is given, where no tensor's size bounds it.
  static constexpr double kLongestOnGpu = 0x1p40;

  double bytes = 0;      // see WorkBytes
  double weight = 1;     // more for a form that takes longer per byte than the kernel's probe
  double from_data = 0;  // the most work that the inputs' values can add
  bool too_long_for_gpu = false;

  double effort() const { return weight * bytes + from_data; }
};

// What a kernel reads and writes at the least, whatever its inputs hold, counting broadcast
// elements each time they are used.
double WorkBytes(const Kernel& kernel);
// What its time is predicted from: the same, with the work that depends on the data, and weighted
// up for the forms that take longer per byte than the rest of their kind.
double Effort(const Kernel& kernel);
// Whether it could take so long that a GPU, which cannot stop a kernel, would seem to hang.
bool IsTooLongForGpu(const Kernel& kernel);

// Gives the parts of a kernel's cost, each with the kind of kernel at whose rate it runs. Only a
// fused kernel has more than one.
using PartVisitor = absl::FunctionRef<void(KernelKind, const Cost&)>;
void ForEachPart(const Kernel& kernel, PartVisitor visit);

}  // namespace tensormill
