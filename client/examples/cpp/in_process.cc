// Sums the rows of a matrix with the kernel libraries, and no server.
#include <iostream>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/plan/program.h"

namespace {

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

std::vector<CacheLine> Allocate(int64_t bytes) { return std::vector<CacheLine>(bytes / 64 + 1); }

}  // namespace

int main() {
  const tensormill::ProgramInput input{.type = {tensormill::DType::kFloat32, {2, 3}}};
  const tensormill::Step step{.op = tensormill::ReduceOp{.axes = {1}}};
  auto program = tensormill::Compile({&input, 1}, {&step, 1}, {});
  if (!program.ok()) {
    std::cerr << program.status() << "\n";
    return 1;
  }

  float matrix[] = {1, 2, 3, 4, 5, 6};
  float sums[2];
  const auto backend = tensormill::cpu::MakeBackend({.threads = 1});
  auto scratch = Allocate(program->buffers[program->scratch_buffer].bytes);
  auto workspace = Allocate(backend->WorkspaceBytes(program->kernels));
  program->buffers[0].data = matrix;
  program->buffers[program->constants_buffer].data = program->constants.data();
  program->buffers[program->scratch_buffer].data = scratch.data();
  program->buffers[program->outputs[0].buffer].data = sums;

  std::vector<const char*> kernel_names(program->kernels.size());
  tensormill::Job job = program->MakeJob(kernel_names.data());
  job.workspace = workspace.data();
  if (backend->Run(job).outcome != tensormill::Outcome::kDone) return 1;
  for (const float sum : sums) std::cout << sum << "\n";
}
