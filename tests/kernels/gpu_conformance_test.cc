// Every case on a GPU module: the one at TENSORMILL_TEST_GPU_MODULE, or else the test runtime's,
// beside this program. No CPU back end is linked in, so nothing here can fall back to it.
// suite.h lists the other environment variables that steer it.
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/gpu/loader.h"
#include "tests/kernels/chains.h"
#include "tests/kernels/suite.h"

namespace tensormill::conformance {
namespace {

using reference::Family;

constexpr std::array<std::optional<Memory>, 4> kMemories = {Memory::kHost, Memory::kRegisteredHost,
                                                            Memory::kDevice, std::nullopt};

std::filesystem::path ModulePath() {
  if (const char* path = std::getenv("TENSORMILL_TEST_GPU_MODULE")) return path;
  return std::filesystem::read_symlink("/proc/self/exe")
      .replace_filename("libtensormill_testgpu.so");
}

class Module : public testing::Environment {
 public:
  static gpu::LoadedModule Load() {
    // A sanitizer or the test runtime can take minutes over a job that has not hung.
    absl::StatusOr<gpu::LoadedModule> module = gpu::LoadModule(ModulePath(), {.hang_seconds = 900});
    if (!module.ok()) {
      std::cerr << module.status() << '\n';
      std::exit(EXIT_FAILURE);
    }
    return *std::move(module);
  }

  void SetUp() override {
    loaded = Load();
    setenv("TENSORMILL_GPU_PIECE_BYTES", "64", 1);
    splitting = Load();
    std::cout << "Running on " << device().name() << " (" << device().description() << ")\n";
  }
  void TearDown() override {
    std::cout << "Kernels that ran: " << absl::StrJoin(kernel_names, ", ") << '\n';
    loaded = {};
    splitting = {};
  }

  static GpuDevice& device() { return *loaded.devices.front(); }
  static bool emulated() { return absl::StartsWith(device().name(), "testgpu:"); }

  static inline gpu::LoadedModule loaded;
  static inline gpu::LoadedModule splitting;  // the same devices, which split even small jobs
  static inline std::set<std::string> kernel_names;
};

const testing::Environment* const kModule = testing::AddGlobalTestEnvironment(new Module);

void ExpectIdleAndHealthy(const GpuDevice& device) {
  EXPECT_EQ(device.health(), absl::OkStatus());
  EXPECT_EQ(device.usage().streams_busy, 0);
}

// libtensormill_cuda.so gives "cuda:0", and so on.
TEST(GpuModule, GivesTheBackEndThatWasAskedFor) {
  const std::string& name = Module::device().name();
  const std::string vendor = name.substr(0, name.find(':'));
  EXPECT_EQ(ModulePath().filename(), "libtensormill_" + vendor + ".so") << name;
}

class Gpu : public testing::TestWithParam<Family> {};

TEST_P(Gpu, MatchesTheReference) {
  if (const auto reason = ReasonToSkip(GetParam())) GTEST_SKIP() << *reason;
  GpuDevice& device = Module::device();
  std::array runners = {Runner(device, kMemories[0]), Runner(device, kMemories[1]),
                        Runner(device, kMemories[2]), Runner(device, kMemories[3])};
  GpuDevice& splitting = *Module::splitting.devices.front();
  std::array in_pieces = {Runner(splitting, kMemories[0]), Runner(splitting, kMemories[1]),
                          Runner(splitting, kMemories[3])};
  const absl::Status result = CheckFamily(GetParam(), [&](Trial& trial) {
    if (GetParam().huge || trial.NeedsHost()) return trial.RunOnce(runners[0]);
    // The test runtime is slow, so there a case gets one kind of memory, and not always a second
    // run.
    // The description tells the wave sizes apart, which therefore choose differently.
    reference::Random random(trial.test().id + Module::device().description());
    Runner& chosen = runners[random.Between(0, runners.size() - 1)];
    if (!Module::emulated() || random.OneIn(8)) {
      TM_RETURN_IF_ERROR(trial.RunOnce(in_pieces[random.Between(0, in_pieces.size() - 1)]));
    }
    if (Module::emulated() && !random.OneIn(5)) return trial.RunOnce(chosen);
    TM_RETURN_IF_ERROR(trial.RunThoroughly(chosen));
    for (Runner& runner : runners) {
      if (!Module::emulated() && &runner != &chosen) TM_RETURN_IF_ERROR(trial.RunOnce(runner));
    }
    return trial.RunWhileInputsChange(runners[1]);
  });
  EXPECT_TRUE(result.ok()) << result.message();
  for (const Runner& runner : runners) {
    Module::kernel_names.insert(runner.kernel_names().begin(), runner.kernel_names().end());
  }
  ExpectIdleAndHealthy(device);
  ExpectIdleAndHealthy(splitting);
}

INSTANTIATE_TEST_SUITE_P(Family, Gpu, testing::ValuesIn(AllFamilies()),
                         [](const auto& info) { return info.param.name; });

TEST(GpuFusion, StepsGiveWhatTheyGiveApart) {
  // It splits those jobs that it can.
  Runner runner(*Module::splitting.devices.front(), std::nullopt);
  const absl::Status result =
      Module::emulated() ? CheckChains(runner, 400, 50'000) : CheckChains(runner, 3000, 400'000);
  EXPECT_TRUE(result.ok()) << result.message();
  Module::kernel_names.insert(runner.kernel_names().begin(), runner.kernel_names().end());
}

TEST(GpuShared, ServesSixteenThreadsAtOnce) {
  const auto& devices = Module::loaded.devices;
  const absl::Status result = CheckConcurrently(16, [&](int thread) {
    return Runner(*devices[thread / kMemories.size() % devices.size()],
                  kMemories[thread % kMemories.size()]);
  });
  EXPECT_TRUE(result.ok()) << result.message();
  for (const auto& device : devices) ExpectIdleAndHealthy(*device);
}

}  // namespace
}  // namespace tensormill::conformance
