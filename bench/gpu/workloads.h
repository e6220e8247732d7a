// What the GPU benchmark times, with each result worked out in plain loops.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/core/convert.h"
#include "kernels/core/ops.h"
#include "kernels/core/tensor.h"

namespace tensormill::bench {

struct HostTensor {
  double operator[](int64_t i) const { return LoadAs<double>(type.dtype, bytes.data(), i); }

  TensorType type;
  std::vector<char> bytes;
};
using HostTensors = std::vector<HostTensor>;

// Whole numbers from 0 to bounds[i % bounds.size()] - 1, so that short sums are exact in any order.
HostTensor RandomTensor(const TensorType& type, const Dims& bounds);

struct Workload {
  // Element i of the first output.
  using Answer = std::function<double(int64_t i)>;

  std::string name;
  Op op;
  std::function<HostTensors()> make_inputs;
  std::function<Answer(const HostTensors& inputs)> solve;
};

std::vector<Workload> Workloads();

}  // namespace tensormill::bench
