// Which jobs are split and where, and that the pieces give the reference's results.
#include "kernels/gpu/pieces.h"

#include <gmock/gmock.h>

#include <cstring>
#include <vector>

#include "kernels/gpu/loader.h"
#include "kernels/plan/program.h"
#include "tests/kernels/suite.h"

namespace tensormill::gpu {
namespace {

using testing::ElementsAre;

constexpr int64_t kTestPieceBytes = 1024;

// Each step takes the one before it, and the first takes `shape` of float32.
struct Planned {
  Planned(const Dims& shape, const std::vector<Op>& ops) {
    const ProgramInput x{.name = "0", .type = {DType::kFloat32, shape}};
    std::vector<Step> steps(ops.size());
    for (size_t i = 0; i < ops.size(); ++i) {
      steps[i] = {ops[i], {std::to_string(i)}, {std::to_string(i + 1)}};
    }
    program = Compile({&x, 1}, steps, {}).value();
  }

  int output() const { return program.outputs[0].buffer; }
  int Count() const { return Pieces(program.MakeJob(nullptr), kTestPieceBytes).count(); }
  std::vector<int64_t> TransferSizes(int buffer) const {
    const Job job = program.MakeJob(nullptr);
    const Pieces pieces(job, kTestPieceBytes);
    std::vector<int64_t> sizes(pieces.count());
    for (int i = 0; i < pieces.count(); ++i) sizes[i] = pieces.Transfer(i, buffer).size();
    return sizes;
  }

  Program program;
};

Op CastTo(DType type) { return ReorderOp{.dtype = type}; }

TEST(Pieces, FollowTheAxisThatAllKernelsShare) {
  // The cast has merged all three axes.
  const Planned planned({3, 10, 100}, {CastTo(DType::kInt16), IndexReduceOp{.axes = {1}}});
  EXPECT_THAT(planned.TransferSizes(0), ElementsAre(4000, 4000, 4000));
  EXPECT_THAT(planned.TransferSizes(planned.output()), ElementsAre(800, 800, 800));
}

TEST(Pieces, WaitForAllOfAnInputThatTheyReadAcross) {
  const ReorderOp transpose{.arrange = ReorderOp::Permute{{1, 0}}};
  EXPECT_EQ(Planned({64, 64}, {transpose}).Count(), 1);  // so little else may overlap
  const Planned planned({5000, 2}, {transpose});
  EXPECT_THAT(planned.TransferSizes(0), ElementsAre(39'996, 4));
  EXPECT_THAT(planned.TransferSizes(planned.output()), ElementsAre(20'000, 20'000));
}

TEST(Pieces, GrowInNumberWithTheBytesTransferred) {
  EXPECT_EQ(Planned({200}, {CastTo(DType::kInt32)}).Count(), 1);
  EXPECT_EQ(Planned({512}, {CastTo(DType::kInt32)}).Count(), 4);
  Planned large({100'000}, {CastTo(DType::kInt32)});
  EXPECT_EQ(large.Count(), Pieces::kMaxCount);
  for (Buffer& buffer : large.program.buffers) buffer.memory = Memory::kDevice;
  EXPECT_EQ(large.Count(), 1);
}

TEST(Pieces, LeaveWholeWhatSplittingWouldChange) {
  const Dims shape = {64, 64};
  EXPECT_GT(Planned(shape, {ReduceOp{.kind = ReduceKind::kMax, .axes = {1}}}).Count(), 1);
  EXPECT_EQ(Planned(shape, {ReduceOp{.kind = ReduceKind::kSum, .axes = {1}}}).Count(), 1);
  const IndexReduceOp flat{.axes = {1}, .index_form = IndexReduceOp::IndexForm::kFlat};
  EXPECT_EQ(Planned(shape, {flat}).Count(), 1);
  const auto flip = [](int64_t axis) { return ReorderOp{.flip = {axis}, .dtype = DType::kInt16}; };
  EXPECT_GT(Planned(shape, {CastTo(DType::kInt32), flip(1)}).Count(), 1);
  EXPECT_EQ(Planned(shape, {CastTo(DType::kInt32), flip(0)}).Count(), 1);

  Planned planned(shape, {CastTo(DType::kInt32)});
  planned.program.commit_kernel = 0;
  EXPECT_EQ(planned.Count(), 1);
  planned.program.commit_kernel = 1;
  planned.program.kernels[0].kind = KernelKind::kLocate;
  EXPECT_EQ(planned.Count(), 1);
}

// Runs pieces in the least forgiving order: each upload as late as is allowed, and each download as
// early. It stops a job that is not split. The test runtime's memory is the host's.
class StrictOrder : public Backend {
 public:
  const std::string& name() const override { return device_->name(); }
  const std::string& description() const override { return device_->description(); }
  int parallelism() const override { return 1; }
  int64_t WorkspaceBytes(std::span<const Kernel> /*kernels*/) const override { return 0; }

  JobReport Run(const Job& job) override {
    const Pieces pieces(job, /*piece_bytes=*/16);
    if (pieces.count() == 1) return {.outcome = Outcome::kStopped};
    ++split_jobs_;
    std::vector<Buffer> copies(job.buffers, job.buffers + job.buffer_count);
    for (Buffer& copy : copies) {
      copy.data = std::memset(device_->Allocate(copy.bytes).value(), 0xCD, copy.bytes);
      copy = {copy.data, copy.bytes, Memory::kDevice, BufferUse::kInPlace};
    }
    const auto transfer = [&](int piece, BufferUse use, const Buffer* to, const Buffer* from) {
      for (int i = 0; i < job.buffer_count; ++i) {
        if (!IsTransferred(job.buffers[i], use)) continue;
        const Range range = pieces.Transfer(piece, i);
        std::memcpy(static_cast<char*>(to[i].data) + range.begin,
                    static_cast<char*>(from[i].data) + range.begin, range.size());
      }
    };
    for (int piece = 0; piece < pieces.count(); ++piece) {
      transfer(piece, BufferUse::kInput, copies.data(), job.buffers);
      std::vector<Kernel> kernels(job.kernel_count);
      for (int k = 0; k < job.kernel_count; ++k) kernels[k] = pieces.kernel(piece, k);
      Job part = job;
      part.kernels = kernels.data();
      part.buffers = copies.data();
      EXPECT_EQ(device_->Run(part).outcome, Outcome::kDone);
      transfer(piece, BufferUse::kOutput, job.buffers, copies.data());
    }
    for (const Buffer& copy : copies) device_->Free(copy.data);
    return {.outcome = Outcome::kDone};
  }

  int split_jobs() const { return split_jobs_; }

 private:
  std::unique_ptr<GpuDevice> device_ = std::move(LoadModule(TESTGPU_MODULE, {}).value().devices[0]);
  int split_jobs_ = 0;
};

TEST(Pieces, MatchTheReferenceInTheStrictestOrder) {
  for (const reference::Family& family : reference::RandomFamilies(/*seed=*/1, /*percent=*/15)) {
    StrictOrder backend;
    conformance::Runner runner(backend);
    const absl::Status result = conformance::CheckFamily(family, [&](conformance::Trial& trial) {
      const int before = backend.split_jobs();
      const absl::Status status = trial.RunOnce(runner);
      return backend.split_jobs() > before ? status : absl::OkStatus();
    });
    EXPECT_TRUE(result.ok()) << result.message();
    if (testing::Value(family.name,
                       testing::ContainsRegex("reduce|top_k|reorder|map|image|program"))) {
      EXPECT_GT(backend.split_jobs(), 3) << family.name;
    }
  }
}

}  // namespace
}  // namespace tensormill::gpu
