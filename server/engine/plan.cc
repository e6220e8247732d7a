#include "server/engine/plan.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

// Broadcasting lets a few bytes ask for any amount of work.
constexpr double kMaxWorkBytes = 0x1p38;

// Bytes that are equal only for equal values. The structured bindings stop compiling when a struct
// gains a member, which a key must not miss.
class PlanKey {
 public:
  PlanKey(const Steps& steps, const Signature& signature) {
    const auto& [inputs, outputs, strided_outputs, at_network] = signature;
    Add(steps.id(), inputs.size(), outputs.size(),
        steps.has_networks() && at_network == AtNetwork::kStop);
    for (const auto& [name, type, strides, unreliable, derivation, picture, step] : inputs) {
      Add(name, type.dtype, type.shape, strides, unreliable, derivation.has_value(),
          picture.has_value(), step);
      if (picture) {
        const auto& [format, orientation, height, width, coefficient_bytes] = *picture;
        Add(format, orientation, height, width, coefficient_bytes);
      }
      if (!derivation) continue;
      const auto& [source, dtype, value] = *derivation;
      Add(source, dtype, value);
    }
    for (const auto& [name, unreliable, replaces_input, dtype] : outputs) {
      Add(name, unreliable, replaces_input, dtype);
    }
    for (const auto& [output, strides] : strided_outputs) Add(output, strides);
  }

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  void Add(const auto&... values) { (AddOne(values), ...); }

  template <typename Value>
  void AddOne(const Value& value) {
    if constexpr (std::is_scalar_v<Value>) {
      Append(&value, sizeof(value));
    } else if constexpr (std::is_same_v<Value, Scalar>) {
      std::visit([&](auto number) { Add(value.index(), number); }, value);
    } else if constexpr (requires { value.has_value(); }) {
      Add(value.has_value());
      if (value) Add(*value);
    } else {
      Add(static_cast<uint32_t>(value.size()));
      Append(value.data(), value.size() * sizeof(value[0]));
    }
  }

  void Append(const void* data, size_t size) {
    const auto* begin = static_cast<const char*>(data);
    bytes_.insert(bytes_.end(), begin, begin + size);
  }

  absl::InlinedVector<char, 512> bytes_;
};

// An update in place cannot be stopped once it has begun. So it is made in place only if it and the
// kernels after it take little longer than the copy that it saves.
bool IsBriefAfterCommit(const Program& program) {
  double allowed_bytes = 32 << 20;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.use == BufferUse::kInPlace) allowed_bytes += 2 * static_cast<double>(buffer.bytes);
  }
  for (const Kernel& kernel : std::span(program.kernels).subspan(program.commit_kernel)) {
    allowed_bytes -= Effort(kernel);
  }
  return allowed_bytes >= 0;
}

absl::Status CheckWork(const Program& program) {
  double bytes = 0;
  for (const Kernel& kernel : program.kernels) bytes += WorkBytes(kernel);
  if (bytes <= kMaxWorkBytes) return absl::OkStatus();
  return Invalid("the steps would read and write ", std::ceil(bytes / 0x1p30),
                 " GiB, expected at most ", kMaxWorkBytes / 0x1p30, " in one request");
}

absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(const Steps& steps,
                                                     const Signature& signature) {
  auto plan = std::make_shared<Plan>();
  Program& program = plan->program;
  TM_ASSIGN_OR_RETURN(
      program, Compile(signature.inputs, steps.list(), signature.outputs, signature.at_network));
  if (!IsBriefAfterCommit(program)) {
    auto copied = signature.outputs;
    for (ProgramOutput& output : copied) output.replaces_input = -1;
    TM_ASSIGN_OR_RETURN(program,
                        Compile(signature.inputs, steps.list(), copied, signature.at_network));
  }
  TM_RETURN_IF_ERROR(CheckWork(program));
  if (!program.kernels.empty()) plan->stages.push_back(MakeKernelStage(program));
  auto view_buffer = static_cast<int>(program.buffers.size());
  if (std::ranges::any_of(program.kernels, IsHostOnly, &Kernel::kind)) {
    plan->split = SplitAtHostKernels(
        program, view_buffer + static_cast<int>(signature.strided_outputs.size()));
  }
  for (const auto& [index, strides] : signature.strided_outputs) {
    const Program::Output& output = program.outputs[index];
    plan->stages.push_back(
        MakeStridedCopyStage(output.type, strides, output.buffer, view_buffer++));
    if (plan->split) plan->split->stages.push_back(plan->stages.back());
  }
  return plan;
}

int64_t BytesOf(const Plan& plan) {
  const Program& program = plan.program;
  size_t bytes = 2 * sizeof(Plan) +
                 (program.kernels.capacity() + plan.StagesFor(true).size()) * sizeof(Kernel) +
                 program.buffers.capacity() * sizeof(Buffer) + program.constants.capacity();
  for (const Program::Output& output : program.outputs)
    bytes += sizeof(output) + output.name.size();
  return static_cast<int64_t>(bytes);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanCache::Get(const Steps& steps,
                                                           const Signature& signature) {
  const PlanKey key(steps, signature);
  if (auto known = plans_.Find(key.bytes())) return *std::move(known);
  TM_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, MakePlan(steps, signature));
  ++plans_made_;
  plans_.Insert(key.bytes(), plan, BytesOf(*plan));
  return plan;
}

}  // namespace tensormill
