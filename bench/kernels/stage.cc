#include "bench/kernels/stage.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/cpu/context.h"

namespace tensormill::bench {
namespace {

constexpr int64_t kPageBytes = 4096;

}  // namespace

char* Arena::Take(int64_t bytes) {
  if (std::ssize(memory_) < bytes + kPageBytes) memory_.assign(bytes + kPageBytes, 1);
  return memory_.data() + -reinterpret_cast<uintptr_t>(memory_.data()) % kPageBytes;
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::For(const Workload& workload, Backend& backend,
                                                  Arena& arena) {
  reference::Case test = workload.MakeCase();
  std::vector<ProgramInput> inputs;
  for (const reference::Tensor& input : test.inputs) {
    inputs.push_back({reference::InputName(std::ssize(inputs)), input.type(), input.strides()});
  }
  const std::vector<ProgramOutput> outputs(test.outputs.size());
  TM_ASSIGN_OR_RETURN(Program program, Compile(inputs, test.steps, outputs));
  return std::unique_ptr<Stage>(new Stage(std::move(test), std::move(program), backend, arena));
}

Stage::Stage(reference::Case test, Program program, Backend& backend, Arena& arena)
    : case_(std::move(test)),
      program_(std::move(program)),
      backend_(backend),
      kernel_names_(program_.kernels.size()) {
  std::vector<int64_t> sizes;
  for (const reference::Tensor& input : case_.inputs) {
    sizes.push_back(std::ssize(input.memory()));
    floor_bytes_ += input.type().bytes();
  }
  for (const Program::Output& output : program_.outputs) {
    sizes.push_back(output.type.bytes());
    floor_bytes_ += output.type.bytes();
  }
  sizes.push_back(floor_bytes_ + kPageBytes);

  const auto pages = [](int64_t bytes) { return cpu::RoundUp(bytes, kPageBytes); };
  const int64_t copy_count =
      std::max<int64_t>(cpu::CeilDiv(arena.rotated_bytes(), floor_bytes_), 2);
  const int64_t workspace_bytes = pages(backend.WorkspaceBytes(program_.kernels));
  Buffer& scratch = program_.buffers[program_.scratch_buffer];
  int64_t total_bytes = workspace_bytes + pages(scratch.bytes);
  for (const int64_t bytes : sizes) total_bytes += copy_count * pages(bytes);

  char* next = arena.Take(total_bytes);
  workspace_ = std::exchange(next, next + workspace_bytes);
  scratch.data = std::exchange(next, next + pages(scratch.bytes));
  program_.buffers[program_.constants_buffer].data = program_.constants.data();
  copies_.resize(copy_count);
  for (std::vector<char*>& copy : copies_) {
    for (const int64_t bytes : sizes) copy.push_back(std::exchange(next, next + pages(bytes)));
    for (size_t i = 0; i < case_.inputs.size(); ++i) {
      std::memcpy(copy[i], case_.inputs[i].memory().data(), sizes[i]);
    }
  }
}

Call Stage::TensormillCall() {
  return [this](char* const* inputs, char* const* outputs) {
    for (size_t i = 0; i < case_.inputs.size(); ++i) program_.buffers[i].data = inputs[i];
    for (const Program::Output& output : program_.outputs) {
      program_.buffers[output.buffer].data = *outputs++;
    }
    Job job = program_.MakeJob(kernel_names_.data());
    job.workspace = workspace_;
    backend_.Run(job);
  };
}

Call Stage::FloorCall(cpu::Pool& pool) {
  return [this, &pool](char* const*, char* const* outputs) {
    const int64_t half = floor_bytes_ / 2;
    const char* source = outputs[program_.outputs.size()];
    char* destination = outputs[program_.outputs.size()] + cpu::RoundUp(half, kPageBytes);
    const int64_t parts = pool.threads();
    pool.Run(parts, [&](int64_t part) {
      const int64_t begin = cpu::PartBegin(half, parts, part);
      std::memcpy(destination + begin, source + begin,
                  cpu::PartBegin(half, parts, part + 1) - begin);
      return true;
    });
  };
}

double Stage::SecondsOf(const Call& call) {
  const std::vector<char*>& copy = copies_[next_copy_];
  next_copy_ = (next_copy_ + 1) % copies_.size();
  const auto start = std::chrono::steady_clock::now();
  call(copy.data(), copy.data() + case_.inputs.size());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::Status Stage::Check(const Call& call) {
  if (!judge_) judge_ = reference::Judge::For(case_);
  TM_RETURN_IF_ERROR(judge_->status());
  char* const* outputs = copies_[0].data() + case_.inputs.size();
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    std::memset(outputs[i], 0x5A, program_.outputs[i].type.bytes());
  }
  call(copies_[0].data(), outputs);
  std::vector<reference::Tensor> answer;
  for (const Program::Output& output : program_.outputs) {
    answer.push_back(reference::Tensor::FromMemory(output.type, *outputs++));
  }
  return (*judge_)->Check(answer);
}

}  // namespace tensormill::bench
