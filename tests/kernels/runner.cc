#include "tests/kernels/runner.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "kernels/core/status_macros.h"

namespace tensormill::conformance {
namespace {

using reference::Case;
using reference::Random;

constexpr int kScratchAlignment = 64;

const char* MemoryName(std::optional<Memory> memory) {
  if (!memory) return "mixed";
  if (memory == Memory::kHost) return "host";
  return memory == Memory::kDevice ? "device" : "registered";
}

// What the caller puts into a buffer, and the least alignment that it may give it.
struct Role {
  std::string name;
  int alignment;
  std::span<const std::byte> contents;
};

Role RoleOf(const Case& test, const Program& program, int buffer) {
  if (buffer < std::ssize(test.inputs)) {
    const reference::Tensor& input = test.inputs[buffer];
    return {reference::InputName(buffer), ElementBytes(input.dtype()), input.memory()};
  }
  if (buffer == program.constants_buffer) return {"the constants", 8, program.constants};
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    if (program.outputs[i].buffer != buffer) continue;
    return {absl::StrCat("output ", i), ElementBytes(program.outputs[i].type.dtype)};
  }
  return {"the scratch memory", kScratchAlignment};
}

void Poison(std::span<std::byte> bytes, std::byte poison) {
  std::memset(bytes.data(), static_cast<int>(poison), bytes.size());
}

// Overwrites `inputs` until the thread is destroyed, and has begun by the time this returns.
std::jthread StartScribbling(std::vector<std::span<std::byte>> inputs, Random random) {
  std::promise<void> begun;
  const std::future<void> has_begun = begun.get_future();
  std::jthread thread([inputs = std::move(inputs), random,
                       begun = std::move(begun)](const std::stop_token& stop) mutable {
    // Moved values keep indices valid, so that the kernels after the check run too.
    const bool only_moves = random.OneIn(2);
    begun.set_value();
    while (!stop.stop_requested()) {
      const std::span<std::byte> input = random.Pick(inputs);
      const int64_t bytes = random.Between(1, std::ssize(input) / 8 + 1);
      const auto anywhere = [&] {
        return &input[random.Between(0, std::ssize(input) - bytes) & ~15];
      };
      if (only_moves || random.OneIn(2)) {
        std::memmove(anywhere(), anywhere(), bytes);
      } else {
        std::memset(anywhere(), random.Pick({0x00, 0x7F, 0x80, 0xFF}), bytes);
      }
    }
  });
  has_begun.wait();
  return thread;
}

struct Commit {
  bool agree;
  int asked = 0;

  static bool Ask(void* context) {
    auto* commit = static_cast<Commit*>(context);
    ++commit->asked;
    return commit->agree;
  }
};

}  // namespace

Runner::Runner(Backend& cpu)
    : backend_(cpu), label_(absl::StrCat(cpu.name(), " with ", cpu.parallelism(), " threads")) {}

Runner::Runner(GpuDevice& gpu, std::optional<Memory> memory)
    : backend_(gpu),
      gpu_(&gpu),
      memory_(memory),
      label_(absl::StrCat(gpu.name(), " with ", MemoryName(memory), " memory")) {}

GuardedBuffer& Runner::BufferFor(int index, BufferUse use, Random& random) {
  Memory memory = memory_.value_or(random.UpTo(Memory::kDevice));
  if (gpu_ != nullptr && use == BufferUse::kInPlace) memory = Memory::kDevice;
  return buffers_.try_emplace({index, memory}, memory, gpu_).first->second;
}

absl::Status Runner::Execute(const Program& program, const Options& options) {
  Random random(options.layout_seed);
  TM_RETURN_IF_ERROR(
      workspace_.Place(backend_.WorkspaceBytes(program.kernels), kScratchAlignment, random));
  Poison(workspace_.contents(), options.poison);
  std::vector<const char*> names(program.kernels.size());
  Commit commit = {.agree = options.may_commit};
  Job job = program.MakeJob(names.data());
  job.workspace = workspace_.contents().data();
  job.may_commit = Commit::Ask;
  job.context = &commit;

  const JobReport report = backend_.Run(job);
  if (const absl::Status status = workspace_.TakeBack(); !status.ok()) {
    return At(status, "the workspace");
  }
  if (report.outcome == Outcome::kBadIndex) {
    if (commit.asked > 0) return absl::InternalError("asked to commit despite a bad index");
    return program.Explain(report.fault);
  }
  if (report.outcome == Outcome::kStopped) return absl::CancelledError("the job was stopped");
  if (report.outcome != Outcome::kDone) {
    return absl::InternalError(
        absl::StrCat("outcome ", static_cast<int>(report.outcome), ": ", report.message));
  }
  if (job.commit_kernel < job.kernel_count && commit.asked != 1) {
    return absl::InternalError(absl::StrCat("asked ", commit.asked, " times to commit"));
  }
  for (const char* name : names) {
    if (name == nullptr || *name == '\0') return absl::InternalError("a kernel has no name");
    kernel_names_.insert(name);
  }
  return absl::OkStatus();
}

reference::Answer Runner::Run(const Case& test, Program program, const Options& options) {
  Random random(options.layout_seed);
  std::map<int, std::pair<GuardedBuffer*, Role>> lent;
  std::vector<std::span<std::byte>> scribbled;
  for (int i = 0; i < std::ssize(program.buffers); ++i) {
    Buffer& buffer = program.buffers[i];
    if (buffer.use == BufferUse::kUnused) continue;
    if (buffer.use == BufferUse::kScratch && gpu_ != nullptr) continue;
    GuardedBuffer& memory = BufferFor(i, buffer.use, random);
    const Role role = RoleOf(test, program, i);
    TM_RETURN_IF_ERROR(memory.Place(buffer.bytes, role.alignment, random));
    if (buffer.use == BufferUse::kOutput || buffer.use == BufferUse::kScratch) {
      Poison(memory.contents(), options.poison);
    } else if (buffer.bytes == std::ssize(role.contents)) {
      std::ranges::copy(role.contents, memory.contents().data());
    } else {
      return absl::InternalError(absl::StrCat(role.name, " was planned as ", buffer.bytes,
                                              " bytes, expected ", role.contents.size()));
    }
    TM_RETURN_IF_ERROR(memory.Lend(buffer));
    lent[i] = {&memory, role};
    if (options.scribble && buffer.use == BufferUse::kInput && i < std::ssize(test.inputs) &&
        buffer.memory != Memory::kDevice) {
      scribbled.push_back(memory.contents());
      lent[i].second.contents = {};
    }
  }

  std::jthread scribbler;
  if (!scribbled.empty()) scribbler = StartScribbling(scribbled, random);
  const absl::Status status = Execute(program, options);
  scribbler = {};
  for (const auto& [i, loan] : lent) {
    const auto& [memory, role] = loan;
    if (const absl::Status guards = memory->TakeBack(); !guards.ok()) return At(guards, role.name);
    if (role.contents.empty()) continue;
    if (program.buffers[i].use == BufferUse::kInPlace && status.ok()) continue;
    if (std::memcmp(memory->contents().data(), role.contents.data(), role.contents.size()) != 0) {
      return absl::InternalError(absl::StrCat(role.name, " was changed"));
    }
  }
  TM_RETURN_IF_ERROR(status);

  std::vector<reference::Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Program::Output& output : program.outputs) {
    const void* data = lent.at(output.buffer).first->contents().data();
    outputs.push_back(reference::Tensor::FromMemory(output.type, data));
  }
  return outputs;
}

}  // namespace tensormill::conformance
