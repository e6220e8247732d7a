// Turns steps into kernels. This is the planner's whole interface, and it knows no device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/job.h"
#include "kernels/core/ops.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/decode/header.h"

namespace tensormill {

// Stands for a size that is not known when steps are checked. It divides by the usual block sizes,
// and fits the smallest index type.
inline constexpr int64_t kExampleSize = 120;

struct ProgramInput {
  // Makes an input out of another input or a step's output, in place of `type` and memory.
  struct Derivation {
    std::string source;
    std::optional<DType> dtype;   // by default the source's
    std::optional<Scalar> value;  // of every element; by default the source's elements
  };

  std::string name;  // may be empty
  TensorType type;
  Dims strides;  // in elements; none means dense
  // Whether the memory can vanish in mid-run, as a client's segment can.
  bool unreliable = false;
  std::optional<Derivation> derivation;
  // Of a file that Decode reads, from ReadPictureHeader. Without it the steps are checked with a
  // picture of 120 by 120, and the program fails if it is run.
  std::optional<PictureHeader> picture;
  // For the result of a network that has run, that step. Such inputs come last, and the program
  // starts after the latest of them.
  int step = -1;
};

struct ProgramOutput {
  // Of an input or a step's output. The n-th output with no name is the last step's n-th.
  std::string name;
  bool unreliable = false;
  // An input, dense, whose memory this output may take over, because it replaces that tensor.
  int replaces_input = -1;
  // What the destination holds. A step that would widen integers by default gives this instead.
  std::optional<DType> dtype;
};

// Kernels over numbered buffers. Buffer i is input i: it starts at the lowest byte of the input's
// ViewExtent. Then come the constants, the scratch memory and the outputs.
struct Program {
  struct Output {
    std::string name;
    TensorType type;
    int buffer;  // holds the output, dense; the input's own if it was updated in place
  };

  // What a message about a bad index needs.
  struct IndexSource {
    int kernel;
    Dims shape;      // of the indices
    int first_axis;  // of the data, for a tuple's first component
  };

  // Two or more steps whose work is in one kernel.
  struct Fusion {
    int kernel;
    std::vector<int> steps;  // ascending
  };

  std::vector<Kernel> kernels;
  std::vector<int> kernel_steps;  // each kernel's step; a copy to an output counts to its source's
  std::vector<Fusion> fusions;
  std::vector<const char*> step_ops;
  std::vector<IndexSource> index_sources;
  std::vector<Output> outputs;
  std::vector<std::pair<int, TensorType>> derived_inputs;  // by position

  // Sizes and uses. The caller fills in `data` and `memory`, for scratch too, aligned to 64.
  std::vector<Buffer> buffers;
  int constants_buffer = 0;  // must hold `constants`, aligned to 8
  int scratch_buffer = 0;
  std::vector<std::byte> constants;

  int commit_kernel = 0;  // see Job

  // The steps that it covers. If `end_step` is a network that the program stops at, the outputs are
  // that step's `network_inputs` inputs, and then the named values that are needed after it.
  int first_step = 0;
  int end_step = 0;
  std::optional<int> network_inputs;
  bool guesses_sizes = false;  // whether a network leaves a result's shape open

  // A job over `kernels` and `buffers`, with no workspace or callbacks yet.
  // `kernel_names` needs room for every kernel.
  Job MakeJob(const char** kernel_names) const;

  // INVALID_ARGUMENT, naming the step, the position, the value and the range.
  absl::Status Explain(const IndexFault& fault) const;
  // The same for kBadIndex, and for kBadFile the step and the damage. OK for any other outcome.
  absl::Status Explain(const JobReport& report) const;
};

// A reduction's result type by ONNX's rule, which keeps the input's wherever it can.
DType UnwidenedType(ReduceKind kind, DType input);

// The position in `inputs` of a step's first input, or -1 if that is another step's output.
int FirstInputOf(std::span<const ProgramInput> inputs, std::span<const Step> steps, int step);

enum class AtNetwork : uint8_t {
  kAssumeTypes,  // goes on with the types that it declares, so the program cannot be run
  kStop,
};

// With no `outputs`, gives the last step's (those it names, if any), or with no steps the inputs.
// Every error is INVALID_ARGUMENT and names the step, the value and what was expected.
absl::StatusOr<Program> Compile(std::span<const ProgramInput> inputs, std::span<const Step> steps,
                                std::span<const ProgramOutput> outputs,
                                AtNetwork at_network = AtNetwork::kAssumeTypes);

}  // namespace tensormill
