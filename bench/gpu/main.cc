// Times the GPU back end against the runtime's own copies, in one run, and prints Markdown.
#include <time.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_format.h"
#include "bench/gpu/rig.h"
#include "kernels/gpu/loader.h"

namespace tensormill::bench {
namespace {

std::string Show(const Timing& timing) {
  return absl::StrFormat("%.0f ±%.0f%%", timing.median_seconds * 1e6, timing.spread * 50);
}

void TimeWorkloads(Rig& rig, const std::string& only, int rounds) {
  absl::PrintF(
      "Data on the device, cache flushed; median µs. The floor is the runtime's copy of as many "
      "bytes.\n\n| workload | Tensormill | floor | share of the floor's rate "
      "|\n|---|---|---|---|\n");
  FloorRace race(rig);
  for (const Workload& workload : Workloads()) {
    if (workload.name.find(only) == std::string::npos) continue;
    const HostTensors inputs = workload.make_inputs();
    Trial trial(rig, workload.op, inputs, Memory::kDevice);
    trial.Check(workload.solve(inputs));
    const std::vector<Timing> times = race.Run(trial, rounds);
    absl::PrintF("| %s | %s | %s | %.0f%% |\n", workload.name, Show(times[0]), Show(times[1]),
                 100 * times[1].median_seconds / times[0].median_seconds);
  }
}

std::function<double()> Timed(clockid_t clock, std::function<void()> work) {
  return [clock, work = std::move(work)] {
    timespec start{};
    timespec end{};
    clock_gettime(clock, &start);
    work();
    clock_gettime(clock, &end);
    return static_cast<double>(end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec);
  };
}

// A max sends its input up and next to nothing back. A flip sends as much back.
void TimeTransfer(Rig& rig, int64_t bytes, bool both_ways, int rounds) {
  const int64_t count = std::max<int64_t>(bytes / 4, 1);
  const HostTensors inputs = {RandomTensor({DType::kFloat32, {count}}, {1 << 24})};
  const Op op = both_ways ? Op(ReorderOp{.flip = {0}}) : Op(ReduceOp{.kind = ReduceKind::kMax});
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, inputs[0][i]);
  Trial registered(rig, op, inputs, Memory::kRegisteredHost);
  Trial staged(rig, op, inputs, Memory::kHost);
  for (Trial* trial : {&registered, &staged}) {
    trial->Check([&](int64_t i) { return both_ways ? inputs[0][count - 1 - i] : largest; });
  }

  bytes = count * 4;
  const Rig::Block device = rig.Allocate(Memory::kDevice, bytes);
  const Rig::Block pinned = rig.AllocatePinned(bytes);
  const auto bare = [&] { rig.Transfer(device.get(), pinned.get(), bytes, both_ways ? bytes : 0); };
  const std::vector<Timing> times =
      Race(rounds, {Timed(CLOCK_MONOTONIC, bare), Timed(CLOCK_MONOTONIC, [&] { registered.Run(); }),
                    Timed(CLOCK_THREAD_CPUTIME_ID, [&] { registered.Run(); }),
                    Timed(CLOCK_MONOTONIC, [&] { staged.Run(); })});
  absl::PrintF("| %d | %s | %s | %.1f | %s | %.0f%% | %.0f | %s |\n", bytes,
               both_ways ? "up and down" : "up", Show(times[0]),
               static_cast<double>(both_ways ? 2 * bytes : bytes) / times[0].median_seconds * 1e-9,
               Show(times[1]), 100 * times[0].median_seconds / times[1].median_seconds,
               times[2].median_seconds * 1e6, Show(times[3]));
}

void TimeTransfers(Rig& rig, const std::vector<int64_t>& sizes, int rounds) {
  absl::PrintF(
      "Host to host; median µs. The bare transfer is from pinned memory, with no kernel, and "
      "spins.\n\n| bytes | way | bare | bare GB/s | job, registered | share of the bare rate | its "
      "CPU time | job, staged |\n|---|---|---|---|---|---|---|---|\n");
  for (const int64_t bytes : sizes) {
    for (const bool both_ways : {false, true}) TimeTransfer(rig, bytes, both_ways, rounds);
  }
}

int Main(int argc, char** argv) {
  std::string module =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() /
      absl::StrFormat("../lib/tensormill/libtensormill_%s.so", gpu::vendor::RuntimeName());
  std::string part = "all";
  std::string only;
  std::vector<int64_t> sizes = {4096, 2'688'000, 22'020'096, 100'000'000};
  int rounds = 41;
  CLI::App app("Times the first GPU against its runtime's own copies");
  app.option_defaults()->always_capture_default();
  app.add_option("--module", module, "The GPU module");
  app.add_option("--part", part)->check(CLI::IsMember({"all", "workloads", "transfers"}));
  app.add_option("--only", only, "Only the workloads whose name has this in it");
  app.add_option("--sizes", sizes, "Of the transfers, such as 20MB")
      ->transform(CLI::AsSizeValue(true));
  app.add_option("--rounds", rounds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  const absl::StatusOr<gpu::LoadedModule> loaded = gpu::LoadModule(module, {});
  if (!loaded.ok()) throw std::runtime_error(std::string(loaded.status().message()));
  GpuDevice& device = *loaded->devices.front();
  if (const std::string wanted = std::string(gpu::vendor::RuntimeName()) + ":0";
      device.name() != wanted) {
    throw std::runtime_error("the module gives " + device.name() + ", expected " + wanted);
  }
  Rig rig(device);
  absl::PrintF("## GPU: %s\n\n", device.description());
  if (part != "transfers") TimeWorkloads(rig, only, rounds);
  if (part == "all") absl::PrintF("\n");
  if (part != "workloads") TimeTransfers(rig, sizes, rounds);
  return 0;
}

}  // namespace
}  // namespace tensormill::bench

int main(int argc, char** argv) {
  try {
    return tensormill::bench::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "tensormill-bench-gpu: " << error.what() << '\n';
    return 1;
  }
}
