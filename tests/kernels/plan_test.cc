// The shape of plans: merged axes, views that move nothing, and memory that is reused. Whether they
// compute the right thing is for the conformance tests.
#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/program.h"
#include "kernels/plan/strided_copy.h"
#include "tests/reference/cases/random.h"

namespace tensormill::plan {
namespace {

using enum DType;
using Layout = ReorderOp::Layout;

// "sizes by strides, strides...".
template <int kTensors>
std::string Show(const Loop<kTensors>& loop) {
  std::string text = ToString(Dims(loop.sizes, loop.sizes + loop.rank)) + " by";
  for (const auto& strides : loop.strides)
    text += " " + ToString(Dims(strides, strides + loop.rank));
  return text;
}

std::string Merged(const Dims& shape, const Dims& strides) {
  return Show(MergeAxes(Zip(shape, strides)));
}

TEST(MergeAxes, JoinsNeighboursThatAreWalkedEvenly) {
  EXPECT_EQ(Merged({2, 3, 4}, {12, 4, 1}), "[24] by [1]");
  EXPECT_EQ(Merged({2, 3, 4}, {-24, -8, -2}), "[24] by [-2]");
  EXPECT_EQ(Merged({2, 3, 4}, {0, 0, 1}), "[6, 4] by [0, 1]");
  EXPECT_EQ(Merged({2, 3, 4}, {15, 5, 1}), "[6, 4] by [5, 1]");
  EXPECT_EQ(Merged({3, 4}, {4, -1}), "[3, 4] by [4, -1]");
  EXPECT_EQ(Merged({3, 4}, {1, 3}), "[3, 4] by [1, 3]");
}

TEST(MergeAxes, DropsUnitAxesButLeavesOne) {
  EXPECT_EQ(Merged({1, 3, 1, 4, 1}, {7, 4, 99, 1, -5}), "[12] by [1]");
  EXPECT_EQ(Merged({1, 1}, {5, 6}), "[1] by [0]");
  EXPECT_EQ(Merged({}, {}), "[1] by [0]");
}

TEST(MergeAxes, NeedsEveryTensorToAgree) {
  EXPECT_EQ(Show(MergeAxes(Zip({2, 3, 4}, Dims{12, 4, 1}, Dims{1, 8, 2}))),
            "[2, 12] by [12, 1] [1, 2]");
}

TEST(MergeAxes, VisitsTheSameElementsInTheSameOrder) {
  reference::Random random("merge");
  for (int round = 0; round < 500; ++round) {
    const Dims shape = random.Shape(random.Rank(), 200);
    if (Product(shape) == 0) continue;
    const Dims strides = random.AnyView(reference::Tensor(kInt8, shape)).strides();
    const Loop<1> loop = MergeAxes(Zip(shape, strides));
    ASSERT_EQ(loop.Count(), Product(shape));
    for (int64_t i = 0; i < loop.Count(); ++i) {
      const Dims at = reference::Coordinates(shape, i);
      ASSERT_EQ(loop.Offset(0, i), std::inner_product(at.begin(), at.end(), strides.begin(), 0L))
          << ToString(shape) << " by " << ToString(strides);
    }
  }
}

Program Planned(const std::vector<ProgramInput>& inputs, const std::vector<Step>& steps,
                const std::vector<ProgramOutput>& outputs = {}) {
  return Compile(inputs, steps, outputs).value();
}

std::string Kinds(const Program& program) {
#define TM_NAME(Name, name) #name,
  constexpr const char* kNames[] = {TM_FOR_EACH_KERNEL(TM_NAME)};
#undef TM_NAME
  std::string text;
  for (const Kernel& kernel : program.kernels) {
    absl::StrAppend(&text, text.empty() ? "" : " ", kNames[static_cast<int>(kernel.kind)]);
  }
  return text;
}

int64_t ScratchBytes(const Program& program) {
  return program.buffers[program.scratch_buffer].bytes;
}

TEST(Loops, AMeanPerChannelIsColumns) {
  const Program program =
      Planned({{"x", {kUInt8, {1, 1080, 1920, 3}}}}, {{ReduceOp{ReduceKind::kMean, {2, 1}}}});
  EXPECT_EQ(Show(program.kernels.at(0).plan.reduce.kept), "[3] by [1] [1]");
  EXPECT_EQ(Show(program.kernels.at(0).plan.reduce.reduced), "[2073600] by [3]");
}

TEST(Loops, ASumFollowsMemoryButAnArgmaxKeepsItsOrder) {
  const std::vector<ProgramInput> backwards = {{"x", {kFloat32, {4, 5}}, {-1, 4}}};
  const Kernel sum = Planned(backwards, {{ReduceOp{}}}).kernels.at(0);
  EXPECT_EQ(Show(sum.plan.reduce.reduced), "[20] by [1]");
  EXPECT_EQ(sum.in[0].offset_bytes, 0);
  const Kernel argmax = Planned(backwards, {{IndexReduceOp{}}}).kernels.at(0);
  EXPECT_EQ(Show(argmax.plan.index_reduce.reduced), "[4, 5] by [-1, 4]");
  EXPECT_EQ(argmax.in[0].offset_bytes, 12);
}

TEST(Loops, CropLayoutScaleAndCastAreOnePass) {
  const ReorderOp op = {.slices = {{1, 10, 20}},
                        .arrange = ReorderOp::LayoutChange{Layout::kNhwc, Layout::kNchw},
                        .arithmetic = ReorderOp::Affine{.divisor = {255}},
                        .dtype = kFloat32};
  const Program program = Planned({{"x", {kUInt8, {1, 64, 64, 3}}}}, {{op}});
  ASSERT_EQ(Kinds(program), "reorder");
  EXPECT_EQ(Show(program.kernels[0].plan.reorder.loop), "[3, 640] by [1, 3] [640, 1] [0, 0]");
  EXPECT_EQ(ScratchBytes(program), 0);
}

TEST(Views, MoveNothing) {
  const std::vector<ProgramInput> x = {{"x", {kFloat32, {2, 16, 6, 4}}}};
  for (const ReorderOp& view :
       {ReorderOp{}, ReorderOp{.slices = {{1, 4, 9, 2}}}, ReorderOp{.flip = {0, 3}},
        ReorderOp{.arrange = ReorderOp::Permute{}}, ReorderOp{.reshape = Dims{8, -1}},
        ReorderOp{.slices = {{3, 0, 3}}, .reshape = Dims{-1, 3}}, ReorderOp{.dtype = kFloat32},
        ReorderOp{.arrange = ReorderOp::LayoutChange{Layout::kNchw, Layout::kNchw8c}}}) {
    const Program program = Planned(x, {{view}, {ReorderOp{.flip = {0}}}, {ReduceOp{}}});
    ASSERT_EQ(Kinds(program), "reduce");
    EXPECT_EQ(program.kernels[0].in[0].buffer, 0);
    EXPECT_EQ(ScratchBytes(program), 0);
  }
  const ReorderOp flatten_transposed = {.arrange = ReorderOp::Permute{}, .reshape = Dims{-1}};
  EXPECT_EQ(Kinds(Planned(x, {{flatten_transposed}, {ReduceOp{}}})), "reorder reduce");
}

TEST(Views, AreCopiedOnceToBecomeAnOutput) {
  const std::vector<ProgramInput> x = {{"x", {kFloat32, {4, 6}}}};
  const Step transpose = {ReorderOp{.arrange = ReorderOp::Permute{}}};
  const Program program = Planned(x, {transpose, {ReorderOp{.flip = {0}}}});
  EXPECT_EQ(Kinds(program), "reorder");
  EXPECT_EQ(program.kernel_steps, std::vector{1});
  // A reshaped result is written straight to the output.
  EXPECT_EQ(Kinds(Planned(x, {{ReduceOp{.axes = {0}}}, {ReorderOp{.reshape = Dims{2, 3}}}})),
            "reduce");
}

TEST(Views, CanBeWrittenOnlyIfTheirElementsAreDistinct) {
  EXPECT_TRUE(HasDistinctElements({3, 4}, {-1, 3}));
  EXPECT_TRUE(HasDistinctElements({3, 1, 4}, {7, 0, 2}));
  EXPECT_TRUE(HasDistinctElements({3, 0}, {0, 0}));
  EXPECT_FALSE(HasDistinctElements({3, 4}, {3, 1}));
  EXPECT_FALSE(HasDistinctElements({3, 4}, {0, 1}));
  EXPECT_FALSE(HasDistinctElements({2, 2}, {5, -5}));
}

TEST(Buffers, ALongChainNeedsTwoIntermediates) {
  // The flip keeps them from being fused.
  const Step scale = {ReorderOp{.flip = {0}, .arithmetic = ReorderOp::Affine{.scale = {2}}}};
  const Program program = Planned({{"x", {kFloat32, {1024}}}}, std::vector(20, scale));
  EXPECT_EQ(program.kernels.size(), 20);
  EXPECT_EQ(ScratchBytes(program), 2 * 4096);
}

TEST(Buffers, WhatNobodyAsksForIsNotComputed) {
  const std::vector<ProgramInput> inputs = {
      {"x", {kFloat32, {8, 8}}}, {"y", {kFloat32, {8}}}, {"i", {kInt32, {2}}}};
  const Program program = Planned(inputs,
                                  {{ReduceOp{}, {"y"}, {"sum"}},
                                   {GatherOp{}, {"y", "i"}, {"picked"}},
                                   {IndexReduceOp{}, {"x"}, {"index", "value"}}},
                                  {{"value"}});
  // Indices are still checked.
  ASSERT_EQ(Kinds(program), "locate index_reduce");
  EXPECT_LT(program.kernels[1].out[0].buffer, 0);
  EXPECT_EQ(program.buffers[1].use, BufferUse::kUnused);
  EXPECT_EQ(program.Explain({0, 1, 8}).message(),
            "step 1 (gather): indices[1] is 8, outside [-8, 7] on axis 0");
}

TEST(Buffers, ARequestWithNoElementsHasNoKernels) {
  const Program program = Planned({{"x", {kFloat32, {0, 8}}}}, {{ReduceOp{.axes = {1}}}});
  EXPECT_EQ(Kinds(program), "");
  EXPECT_EQ(ToString(program.outputs.at(0).type), "float32[0]");
}

class InPlace : public testing::Test {
 protected:
  std::string KindsAndCommit() const {
    const Program program = Planned(inputs, steps, outputs);
    const bool in_place = program.buffers[0].use == BufferUse::kInPlace;
    EXPECT_EQ(program.outputs[0].buffer == 0, in_place);
    EXPECT_EQ(program.commit_kernel < std::ssize(program.kernels), in_place);
    return Kinds(program) + (in_place ? absl::StrCat(", from ", program.commit_kernel) : "");
  }

  std::vector<ProgramInput> inputs = {
      {"map", {kFloat32, {64, 64}}}, {"points", {kInt32, {9, 2}}}, {"weights", {kFloat32, {9}}}};
  std::vector<Step> steps = {{ScatterOp{.kind = ScatterKind::kAdd}, {}, {"new"}}};
  std::vector<ProgramOutput> outputs = {{.name = "new", .replaces_input = 0}};
};

TEST_F(InPlace, AScatterChangesWhatItReplacesOnceIndicesAreChecked) {
  EXPECT_EQ(KindsAndCommit(), "locate scatter, from 1");
  steps.push_back({ReduceOp{}, {"new"}, {"total"}});
  outputs.push_back({"total"});
  EXPECT_EQ(KindsAndCommit(), "locate scatter reduce, from 1");
}

TEST_F(InPlace, UpdatesThatCanVanishAreCopiedFirst) {
  inputs[1].unreliable = inputs[2].unreliable = true;
  EXPECT_EQ(KindsAndCommit(), "reorder locate scatter, from 2");
}

TEST_F(InPlace, NotUnlessTheOutputReplacesTheInput) {
  outputs[0].replaces_input = -1;
  EXPECT_EQ(KindsAndCommit(), "scatter");
}

TEST_F(InPlace, NotIfTheOldValueIsStillNeeded) {
  outputs.push_back({"map"});
  EXPECT_EQ(KindsAndCommit(), "scatter reorder");
}

TEST_F(InPlace, NotIfALaterIndexCanBeBad) {
  steps.push_back({GatherOp{}, {"new", "points"}});
  EXPECT_EQ(KindsAndCommit(), "scatter locate");
}

TEST_F(InPlace, NotIfAnOutputCanVanish) {
  outputs.push_back({.name = "weights", .unreliable = true});
  EXPECT_EQ(KindsAndCommit(), "scatter reorder");
}

TEST_F(InPlace, NotIfALaterInputCanVanish) {
  inputs[1].unreliable = true;
  outputs.push_back({"points"});
  EXPECT_EQ(KindsAndCommit(), "scatter reorder");
}

TEST_F(InPlace, AnIntermediateIsChangedWithoutACopy) {
  steps = {{MapOp{}, {"map", "map"}, {"twice"}},
           {ScatterOp{}, {"twice", "points", "weights"}, {"new"}}};
  EXPECT_EQ(KindsAndCommit(), "map scatter");
}

TEST_F(InPlace, IndicesThatAreTheDataAreReadBeforeItChanges) {
  inputs[0].type.dtype = kInt32;
  steps = {{MapOp{}, {"map", "map"}, {"twice"}},
           {ScatterOp{.mode = ScatterOp::Mode::kElements}, {"twice", "twice", "map"}, {"new"}}};
  EXPECT_EQ(KindsAndCommit(), "map locate scatter");
}

TEST_F(InPlace, SlotsThatTwoKernelsNeedAreKept) {
  outputs[0].replaces_input = -1;
  steps[0].op = ScatterOp{.kind = ScatterKind::kAdd, .exclude_old = true};
  EXPECT_EQ(KindsAndCommit(), "locate scatter scatter");
}

}  // namespace
}  // namespace tensormill::plan
