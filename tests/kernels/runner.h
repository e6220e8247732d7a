// Runs planned cases on a back end, and checks all that a job promises besides its results.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "kernels/core/backend.h"
#include "kernels/plan/program.h"
#include "tests/kernels/guarded_buffer.h"
#include "tests/reference/case.h"

namespace tensormill::conformance {

// For one thread. It keeps its memory from one run to the next.
class Runner {
 public:
  struct Options {
    std::string layout_seed;  // the same text puts the buffers at the same alignments
    std::byte poison{};       // what outputs, scratch and workspace start as
    bool may_commit = true;   // if not, a job that works in place must end as CANCELLED
    bool scribble = false;    // another thread keeps overwriting the inputs that are on the host
  };

  explicit Runner(Backend& cpu);
  // With no `memory`, each buffer gets a kind at random.
  Runner(GpuDevice& gpu, std::optional<Memory> memory);

  // A bad index is INVALID_ARGUMENT. INTERNAL means a broken promise: a changed input or guard
  // byte, a change in place that was not agreed to, a kernel with no name.
  reference::Answer Run(const reference::Case& test, Program program, const Options& options);

  bool on_gpu() const { return gpu_ != nullptr; }
  // The back end and how it is set up.
  const std::string& label() const { return label_; }
  // Of all the code that has run a kernel.
  const std::set<std::string>& kernel_names() const { return kernel_names_; }

 private:
  GuardedBuffer& BufferFor(int index, BufferUse use, reference::Random& random);
  absl::Status Execute(const Program& program, const Options& options);

  Backend& backend_;
  GpuDevice* gpu_ = nullptr;
  std::optional<Memory> memory_ = Memory::kHost;
  std::string label_;
  std::map<std::pair<int, Memory>, GuardedBuffer> buffers_;
  GuardedBuffer workspace_{Memory::kHost, nullptr};
  std::set<std::string> kernel_names_;
};

}  // namespace tensormill::conformance
