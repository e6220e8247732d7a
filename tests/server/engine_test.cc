// The engine's decisions, with no clock and no kernels. The end-to-end tests cover its whole.
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/placement.h"
#include "tests/server/blocker.h"
#include "tests/server/fake_gpu.h"
#include "tests/server/scratch_directory.h"

namespace tensormill {
namespace {

using testing::HasSubstr;

Curve Line(double fixed_seconds, double bytes_per_second) {
  Curve curve;
  for (const double bytes : {1.0, 1e12}) curve.Add(bytes, fixed_seconds + bytes / bytes_per_second);
  return curve;
}

TEST(Curve, InterpolatesAndNeverFalls) {
  Curve curve;
  curve.Add(10, 2);
  curve.Add(20, 1);
  curve.Add(40, 6);
  EXPECT_EQ(curve.Seconds(1), 1);
  EXPECT_EQ(curve.Seconds(15), 1);
  EXPECT_EQ(curve.Seconds(30), 3.5);
  EXPECT_EQ(curve.Seconds(80), 12);
}

TEST(Calibration, DoesNotTakeAWaitForACoreForASlowDevice) {
  using Seconds = std::vector<double>;
  EXPECT_FALSE(IsMeasuredEnough(Seconds{0.006}));
  EXPECT_FALSE(IsMeasuredEnough(Seconds{0.006, 0.009, 0.006}));
  EXPECT_FALSE(IsMeasuredEnough(Seconds{0.00005, 0.003, 0.009}));
  EXPECT_FALSE(IsMeasuredEnough(Seconds{0.0002, 0.0008, 0.0032}));
  EXPECT_TRUE(IsMeasuredEnough(Seconds{0.006, 0.0005, 0.002, 0.008}));
  EXPECT_TRUE(IsMeasuredEnough(Seconds{0.5}));
}

// The CPU does 10 GB/s. A GPU does 1000, after 20 us and a link of 5.
class PlacementTest : public testing::Test {
 protected:
  PlacementTest() {
    devices_.push_back(
        std::make_unique<Device>(std::unique_ptr<Backend>(new FakeGpu("cpu")), options_));
    Rates cpu;
    cpu.kernels.fill(Line(0, 10e9));
    devices_[0]->SetRates(cpu);
    for (FakeGpu* gpu : gpus_)
      devices_.push_back(std::make_unique<Device>(std::unique_ptr<GpuDevice>(gpu), options_));
  }

  void MeasureGpus() {
    Rates gpu{.job_seconds = 20e-6};
    gpu.kernels.fill(Line(0, 1000e9));
    gpu.copy_in.fill(Line(0, 5e9));
    gpu.copy_out.fill(Line(0, 5e9));
    for (const int i : {1, 2}) devices_[i]->SetRates(gpu);
  }

  // Of a sum over `bytes`, which either must be copied or are one value repeated.
  std::string DeviceFor(int64_t bytes, bool copied, Request request = {}) {
    request.inputs = {{.type = TensorType{DType::kFloat32, {bytes / 4}}, .source = Fill{1.0}}};
    if (copied) request.inputs[0].source = std::make_shared<const Block>(*pool_.Take(bytes));
    request.steps = {{ReduceOp{}}};
    const absl::StatusOr<Choice> choice =
        Place(request, *Bind(request, {pool_, shared_memory_, residents_}, plans_), devices_);
    return choice.ok() ? choice->device->name() : choice.status().ToString();
  }

  static constexpr int64_t kLarge = 1 << 28;
  const AdmissionOptions options_;
  PlanCache plans_{1 << 20};
  BufferPool pool_{2 * kLarge};
  SharedMemory shared_memory_{{}};
  VersionLedger ledger_{nullptr, {}};
  ResidentTable residents_{0, ledger_, false};
  std::array<FakeGpu*, 2> gpus_{new FakeGpu("fake:0"), new FakeGpu("fake:1")};
  Devices devices_;
};

TEST_F(PlacementTest, CountsCopiesAndTheFixedCost) {
  EXPECT_EQ(DeviceFor(kLarge, false), "cpu") << "before the GPUs are measured";
  MeasureGpus();
  EXPECT_EQ(DeviceFor(kLarge, false), "fake:0");
  EXPECT_EQ(DeviceFor(kLarge, true), "cpu");
  EXPECT_EQ(DeviceFor(190'000, false), "cpu");
  EXPECT_EQ(DeviceFor(210'000, false), "fake:0");
}

TEST_F(PlacementTest, ChargesANamedSegmentAsStagedWhereItCannotBeRegistered) {
  Rates rates;
  rates.kernels.fill(Line(0, 1000e9));
  rates.copy_in[Traffic::kStaged] = Line(0, 5e9);
  rates.copy_in[Traffic::kPinned] = Line(0, 40e9);
  for (const int i : {1, 2}) devices_[i]->SetRates(rates);
  constexpr int64_t kBytes = 1 << 20;
  const ScratchDirectory directory;
  directory.Write("a", std::string(kBytes, 0));
  SharedMemory segments({.directory = directory.path(), .read_grants = {"a"}, .allow_tcp = true});
  Request request;
  request.inputs = {
      {.type = TensorType{DType::kFloat32, {kBytes / 4}}, .source = SharedView{.name = "a"}}};
  request.steps = {{ReduceOp{}}};
  const Binding binding = Bind(request, {pool_, segments, residents_}, plans_).value();
  const auto chosen = [&] { return Place(request, binding, devices_).value().device->name(); };

  EXPECT_EQ(chosen(), "fake:0");
  gpus_[0]->pins = false;
  EXPECT_EQ(chosen(), "fake:1");
  gpus_[1]->pins = false;
  EXPECT_EQ(chosen(), "cpu");
}

TEST_F(PlacementTest, CountsQueuesButNotForSmallRequests) {
  MeasureGpus();
  const Blocker on_cpu(devices_[0]->LaneFor(1), 1);
  EXPECT_EQ(DeviceFor(kLarge, true), "fake:0");
  EXPECT_EQ(DeviceFor(1000, true), "cpu");
  const Blocker on_gpu(devices_[1]->LaneFor(1), 1);
  EXPECT_EQ(DeviceFor(kLarge, true), "fake:1");
  EXPECT_EQ(DeviceFor(kLarge, true, {.placement = Placement::kGpu, .device = "fake:0"}), "fake:0");
}

TEST_F(PlacementTest, PassesOverALostGpu) {
  MeasureGpus();
  gpus_[0]->status = absl::UnavailableError("gone");
  EXPECT_EQ(DeviceFor(kLarge, false), "fake:1");
  gpus_[1]->status = gpus_[0]->status;
  EXPECT_EQ(DeviceFor(kLarge, false), "cpu");
  EXPECT_EQ(DeviceFor(4, false, {.placement = Placement::kGpu}), "UNAVAILABLE: gone");
  EXPECT_THAT(DeviceFor(4, false, {.device = "fake:2"}), HasSubstr("one of fake:0, fake:1"));
}

}  // namespace
}  // namespace tensormill
