// A network as the planner sees it: the tensors that its file declares.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/model/op.h"

namespace tensormill {

struct DeclaredTensor {
  std::string name;
  // A size of -1 is free. ONNX Runtime shows a tensor of unknown rank as one with no axes.
  TensorType type;
  std::vector<std::string> axis_names;  // for each axis; may be empty strings
};

class NetworkType {
 public:
  virtual ~NetworkType() = default;

  virtual std::span<const DeclaredTensor> inputs() const = 0;
  virtual std::span<const DeclaredTensor> outputs() const = 0;
};

// For each of the network's inputs, the position of the step's input that feeds it. Refuses types
// that the network does not take.
absl::StatusOr<std::vector<int>> MatchNetworkInputs(const ModelOp& op,
                                                    std::span<const TensorType> given);
// For each of the step's outputs, the position of the network's output that it is.
absl::StatusOr<std::vector<int>> MatchNetworkOutputs(const ModelOp& op);

// The axes of `output` whose sizes only a run can tell: free ones that no input has by name.
Dims UnknownAxes(const NetworkType& network, const DeclaredTensor& output);

}  // namespace tensormill
