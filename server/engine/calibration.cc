#include "server/engine/calibration.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/probe.h"
#include "kernels/plan/program.h"
#include "server/engine/request.h"

namespace tensormill {
namespace {

constexpr int64_t kSmallestBytes = 4 << 10;
constexpr int64_t kLargestBytes = 64 << 20;
constexpr int kRepeats = 5;  // the median counts
// Between requests the CPU's threads fall asleep, and waking them can cost more than a small job.
constexpr std::chrono::microseconds kPause{200};

class Bench {
 public:
  struct Timing {
    double total_seconds = 0;
    double compute_seconds = 0;
    Program program;
  };

  Bench(Backend& backend, BufferPool& pool, const std::stop_token& stop, int64_t largest_bytes)
      : backend_(backend), pool_(pool), stop_(stop), largest_bytes_(largest_bytes) {}

  // Floats, then indices, then room for results: each part holds the largest probe's tensor.
  absl::Status Prepare() {
    TM_ASSIGN_OR_RETURN(memory_, pool_.Take(3 * part_bytes()));
    std::minstd_rand random(1);
    const auto draw = [&] { return static_cast<int32_t>(random() % Probe::kRowLength); };
    std::generate_n(reinterpret_cast<float*>(part(0)), part_bytes() / 4, draw);
    std::generate_n(reinterpret_cast<int32_t*>(part(1)), part_bytes() / 4, draw);
    return absl::OkStatus();
  }

  const Block& memory() const { return memory_; }

  // Calls `measure(bytes)`, which gives the seconds it saw, for each size that is worth it.
  template <typename Measure>
  absl::Status ForEachSize(Measure measure) const {
    std::vector<double> seconds;
    for (int64_t bytes = kSmallestBytes; bytes <= largest_bytes_; bytes *= 4) {
      TM_ASSIGN_OR_RETURN(seconds.emplace_back(), measure(bytes));
      if (IsMeasuredEnough(seconds)) break;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Timing> Time(const Probe& probe, Memory memory) {
    Timing timing;
    const Step step{.op = probe.op};
    const ProgramOutput first_output;
    TM_ASSIGN_OR_RETURN(timing.program, Compile(probe.inputs, {&step, 1}, {&first_output, 1}));
    Program& program = timing.program;
    const auto overflows = [&](const Buffer& buffer) {
      return buffer.use != BufferUse::kScratch && buffer.bytes > part_bytes();
    };
    if (std::ranges::any_of(program.buffers, overflows)) {
      return absl::InternalError("a probe is larger than its memory");
    }
    for (size_t i = 0; i < probe.inputs.size(); ++i) {
      program.buffers[i].data = part(IsFloat(probe.inputs[i].type.dtype) ? 0 : 1);
    }
    program.buffers[program.outputs[0].buffer].data = part(2);
    for (Buffer& buffer : program.buffers) {
      if (buffer.data != nullptr) buffer.memory = memory;
    }
    program.buffers[program.constants_buffer].data = program.constants.data();
    Buffer& scratch = program.buffers[program.scratch_buffer];
    TM_ASSIGN_OR_RETURN(const Block scratch_block, pool_.Take(scratch.bytes));
    scratch.data = scratch_block.data();
    TM_ASSIGN_OR_RETURN(const Block workspace,
                        pool_.Take(backend_.WorkspaceBytes(program.kernels)));
    std::vector<const char*> names(program.kernels.size());
    Job job = program.MakeJob(names.data());
    job.workspace = workspace.data();

    std::array<std::pair<double, double>, kRepeats> runs;
    for (auto& run : runs) {
      if (stop_.stop_requested()) return absl::CancelledError("the server is stopping");
      std::this_thread::sleep_for(kPause);
      const Clock::time_point start = Clock::now();
      const JobReport report = backend_.Run(job);
      if (report.outcome != Outcome::kDone) return absl::UnavailableError(report.message);
      run = {SecondsSince(start), report.compute_seconds};
    }
    std::ranges::sort(runs);
    std::tie(timing.total_seconds, timing.compute_seconds) = runs[kRepeats / 2];
    return timing;
  }

 private:
  int64_t part_bytes() const { return std::max(largest_bytes_, Probe::Table().type.bytes()); }
  std::byte* part(int index) const { return memory_.data() + index * part_bytes(); }

  Backend& backend_;
  BufferPool& pool_;
  const std::stop_token& stop_;
  const int64_t largest_bytes_;
  Block memory_;
};

// A probe's other kernels are charged to its main one.
absl::Status MeasureKernels(Bench& bench, bool on_gpu, Memory memory, Rates& rates) {
  for (int number = 0; number < kKernelKindCount; ++number) {
    const auto kind = static_cast<KernelKind>(number);
    Curve& curve = rates.kernels[number];
    if (on_gpu && IsHostOnly(kind)) continue;
    if (!MakeProbe(kind, kSmallestBytes)) {
      if (!IsHostOnly(kind)) curve.Add(1, 0);  // the others keep the rate of a modest core
      continue;
    }
    TM_RETURN_IF_ERROR(bench.ForEachSize([&](int64_t bytes) -> absl::StatusOr<double> {
      TM_ASSIGN_OR_RETURN(const Bench::Timing timing, bench.Time(*MakeProbe(kind, bytes), memory));
      curve.Add(Effort(timing.program.kernels.back()),
                on_gpu ? timing.compute_seconds : timing.total_seconds);
      return timing.total_seconds;
    }));
  }
  return absl::OkStatus();
}

// A sum brings much in and little out; a broadcast does the opposite.
absl::Status MeasureCopies(Bench& bench, Memory memory, Traffic::Route route, Rates& rates) {
  for (const bool inward : {true, false}) {
    std::vector<double> sizes;
    std::vector<double> seconds;
    TM_RETURN_IF_ERROR(bench.ForEachSize([&](int64_t bytes) -> absl::StatusOr<double> {
      Probe probe = *MakeProbe(KernelKind::kReduce, bytes);
      if (!inward) {
        probe.inputs[0].strides = {0, 1};
        probe.op = ReorderOp{};
      }
      TM_ASSIGN_OR_RETURN(const Bench::Timing timing, bench.Time(probe, memory));
      sizes.push_back(static_cast<double>(bytes));
      seconds.push_back(timing.total_seconds - timing.compute_seconds);
      return timing.total_seconds;
    }));
    if (rates.job_seconds == 0 && !seconds.empty()) rates.job_seconds = std::ranges::min(seconds);
    Curve& curve = inward ? rates.copy_in[route] : rates.copy_out[route];
    for (size_t i = 0; i < sizes.size(); ++i) {
      curve.Add(sizes[i], std::max(0.0, seconds[i] - rates.job_seconds));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Rates> Calibrate(Backend& backend, GpuDevice* gpu, BufferPool& pool,
                                const std::stop_token& stop) {
  Bench bench(backend, pool, stop, std::min(kLargestBytes, pool.limit_bytes() / 1024 * 64));
  TM_RETURN_IF_ERROR(bench.Prepare());
  Rates rates;
  if (gpu == nullptr) {
    TM_RETURN_IF_ERROR(MeasureKernels(bench, false, Memory::kHost, rates));
    return rates;
  }
  TM_RETURN_IF_ERROR(MeasureCopies(bench, Memory::kHost, Traffic::kStaged, rates));
  const bool pinned = gpu->Register(bench.memory().data(), bench.memory().bytes(), false).ok();
  const absl::Cleanup unpin = [&] {
    if (pinned) gpu->Unregister(bench.memory().data());
  };
  const Memory memory = pinned ? Memory::kRegisteredHost : Memory::kHost;
  TM_RETURN_IF_ERROR(MeasureCopies(bench, memory, Traffic::kPinned, rates));
  TM_RETURN_IF_ERROR(MeasureKernels(bench, true, memory, rates));
  return rates;
}

}  // namespace tensormill
