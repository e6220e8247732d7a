#include "server/self_test.h"

#include <cmath>
#include <optional>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"
#include "kernels/plan/probe.h"
#include "kernels/plan/program.h"
#include "server/gpus.h"

namespace tensormill {
namespace {

using enum DType;

// Whole numbers below `bound`, so that sums hardly depend on their order.
struct Drawn {
  TensorType type;
  int bound = 8;
};

struct Check {
  Op op;
  std::vector<Drawn> inputs;
  double tolerance = 0;
  std::optional<Op> then;  // a second step, which is fused with the first
};

// Between them, the shapes reach each of a GPU's kernels.
void AddChecks(DType dtype, std::vector<Check>& checks) {
  const auto of = [dtype](const Dims& shape) { return Drawn{{dtype, shape}}; };
  for (const Dims& shape : {Dims{1100, 3}, Dims{37, 1031}, Dims{256, 272}}) {
    for (const Dims& axes : {Dims{0}, Dims{1}, Dims{}}) {
      checks.push_back(
          {ReduceOp{.axes = axes, .dtype = IsFloat(dtype) ? kFloat32 : kInt64}, {of(shape)}});
      checks.push_back({ReduceOp{ReduceKind::kMax, axes}, {of(shape)}});
      checks.push_back({IndexReduceOp{.axes = axes, .last_tie = axes.empty()}, {of(shape)}});
      if (!IsFloat(dtype)) continue;
      const double tolerance = ElementBytes(dtype) == 2 ? 0.13 : 1e-4;  // a step of bfloat16
      checks.push_back({ReduceOp{ReduceKind::kLogSumExp, axes}, {of(shape)}, tolerance});
    }
    checks.push_back({TopKOp{.k = 3}, {of(shape)}});
    checks.push_back({ReorderOp{.arrange = ReorderOp::Permute{}}, {of(shape)}});
    checks.push_back(
        {ReorderOp{.flip = {1}, .arithmetic = ReorderOp::Affine{.divisor = {3}}, .dtype = kFloat16},
         {of(shape)}});
    checks.push_back({MapOp{MapKind::kMultiply}, {of(shape), of({shape[1]})}});
    const Drawn rows{{kInt64, {60, 1}}, 30};
    checks.push_back({GatherOp{}, {of(shape), rows}});
    for (const ScatterKind kind : {ScatterKind::kNone, ScatterKind::kAdd, ScatterKind::kMax}) {
      checks.push_back({ScatterOp{.kind = kind}, {of(shape), rows, of({60, shape[1]})}});
    }
  }
  for (const int64_t k : {2500, 6000}) checks.push_back({TopKOp{.k = k}, {of({2, 7001})}});
  checks.push_back({ScatterOp{.kind = ScatterKind::kAdd, .unordered = true},
                    {of({99}), {{kInt32, {2000, 1}}, 99}, {{dtype, {2000}}, 2}}});
}

// With these no kernel goes unchecked, even if nothing else here names it.
void AddProbes(std::vector<Check>& checks) {
  for (int kind = 0; kind < kKernelKindCount; ++kind) {
    const std::optional<Probe> probe = MakeProbe(static_cast<KernelKind>(kind), 16 << 10);
    if (!probe || IsHostOnly(static_cast<KernelKind>(kind))) continue;
    checks.push_back({.op = probe->op, .tolerance = probe->tolerance});
    for (const ProgramInput& input : probe->inputs) {
      checks.back().inputs.push_back({input.type, Probe::kRowLength});
    }
  }
}

void AddFusions(std::vector<Check>& checks) {
  const auto of = [](const Dims& shape) { return Drawn{{kFloat32, shape}}; };
  for (const Op& then :
       {Op(ReduceOp{ReduceKind::kMax, {1}}), Op(IndexReduceOp{.axes = {0}}), Op(TopKOp{.k = 5})}) {
    checks.push_back({MapOp{MapKind::kMultiply}, {of({9, 5000}), of({5000})}, 0, then});
    checks.push_back({ResizeOp{40, 700}, {of({5, 9, 90})}, 0, then});
    checks.push_back({MatmulOp{}, {of({70, 24}), of({24, 900})}, 0, then});
  }
  checks.push_back({SoftmaxOp{}, {of({9, 5000})}, 1e-6, TopKOp{.k = 5}});
}

std::vector<Check> Checks() {
  std::vector<Check> checks;
  AddProbes(checks);
  AddFusions(checks);
  for (const DType dtype : {kUInt8, kInt32, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    AddChecks(dtype, checks);
  }
  for (const Filter filter : {Filter::kBilinear, Filter::kNearest, Filter::kArea}) {
    const ImageOp op{.source = ImageOp::Format::kI420,
                     .height = 30,
                     .width = 20,
                     .filter = filter,
                     .letterbox = true,
                     .dtype = kFloat32};
    checks.push_back({op, {{{kUInt8, {2, 270, 480}}, 256}}, 0.004});
  }
  const Drawn zero{{kFloat32, {}}, 1};
  checks.push_back({NmsOp{.max_total = 50,
                          .max_per_class = 9,
                          .boxes = BoxForm::kCenters,
                          .classes = NmsOp::Classes::kScoreAxis},
                    {{{kFloat32, {700, 4}}, 60}, {{kFloat32, {3, 5, 700}}, 99}, zero, zero}});
  return checks;
}

// All the outputs, end to end.
absl::StatusOr<std::vector<double>> Run(const Check& check, Backend& backend) {
  std::vector<ProgramInput> inputs;
  inputs.reserve(check.inputs.size());
  for (const Drawn& input : check.inputs) inputs.push_back({.type = input.type});
  std::vector<Step> steps = {{.op = check.op}};
  if (check.then) steps.push_back({.op = *check.then});
  TM_ASSIGN_OR_RETURN(Program program, Compile(inputs, steps, {}));

  BufferPool pool(int64_t{1} << 30);
  std::vector<Block> blocks;
  for (Buffer& buffer : program.buffers) {
    TM_ASSIGN_OR_RETURN(blocks.emplace_back(), pool.Take(buffer.bytes));
    buffer.data = blocks.back().data();
  }
  program.buffers[program.constants_buffer].data = program.constants.data();
  std::minstd_rand random(1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [type, bound] = check.inputs[i];
    for (int64_t j = 0, count = type.count(); j < count; ++j) {
      StoreAs<uint64_t>(type.dtype, blocks[i].data(), j, random() % bound);
    }
  }
  TM_ASSIGN_OR_RETURN(const Block workspace, pool.Take(backend.WorkspaceBytes(program.kernels)));
  std::vector<const char*> names(program.kernels.size());
  Job job = program.MakeJob(names.data());
  job.workspace = workspace.data();
  if (const JobReport report = backend.Run(job); report.outcome != Outcome::kDone) {
    return absl::InternalError(absl::StrCat("it failed on ", backend.name(), ": ", report.message));
  }
  std::vector<double> results;
  for (const Program::Output& output : program.outputs) {
    for (int64_t i = 0, count = output.type.count(); i < count; ++i) {
      results.push_back(LoadAs<double>(output.type.dtype, blocks[output.buffer].data(), i));
    }
  }
  return results;
}

absl::Status Compare(const Check& check, Backend& gpu, Backend& cpu) {
  TM_ASSIGN_OR_RETURN(const std::vector<double> expected, Run(check, cpu));
  TM_ASSIGN_OR_RETURN(const std::vector<double> got, Run(check, gpu));
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - expected[i]) <= check.tolerance) continue;
    return absl::InternalError(
        absl::StrCat("element ", i, " is ", got[i], ", and ", expected[i], " on the CPU"));
  }
  return absl::OkStatus();
}

}  // namespace

bool SelfTest(const Config& config) {
  // A GPU that is set aside is the very one to test.
  const absl::StatusOr<Gpus> gpus = LoadGpus(config, /*crash_files=*/{});
  if (!gpus.ok() || gpus->devices.empty()) {
    absl::PrintF("nothing was tested: %s\n",
                 gpus.ok() ? "no GPU is usable" : gpus.status().message());
    return false;
  }
  const std::unique_ptr<Backend> cpu = cpu::MakeBackend({.threads = config.threads});
  const std::vector<Check> checks = Checks();
  bool all_passed = true;
  for (const std::unique_ptr<GpuDevice>& gpu : gpus->devices) {
    size_t passed = 0;
    for (const Check& check : checks) {
      const absl::Status status = Compare(check, *gpu, *cpu);
      passed += status.ok() ? 1 : 0;
      if (status.ok()) continue;
      absl::PrintF("%s: %s of %s: %s\n", gpu->name(), OpName(check.op),
                   ToString(check.inputs[0].type), status.message());
    }
    absl::PrintF("%s (%s): %d of %d checks passed\n", gpu->name(), gpu->description(), passed,
                 checks.size());
    all_passed &= passed == checks.size();
  }
  return all_passed;
}

}  // namespace tensormill
