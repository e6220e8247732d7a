// Which steps are fused, and the memory that this saves. chains.h checks their results.
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

ProgramInput FloatInput(const char* name, const Dims& shape) {
  return {name, {DType::kFloat32, shape}};
}

// Such as "0+1 3+4; 256 bytes", of the fused steps and the scratch memory.
std::string Fusions(const std::vector<ProgramInput>& inputs, const std::vector<Step>& steps,
                    const std::vector<ProgramOutput>& outputs = {}) {
  const absl::StatusOr<Program> program = Compile(inputs, steps, outputs);
  if (!program.ok()) return std::string(program.status().message());
  std::vector<std::string> groups;
  for (const Program::Fusion& fusion : program->fusions) {
    EXPECT_EQ(program->kernels.at(fusion.kernel).kind, KernelKind::kFused);
    groups.push_back(absl::StrJoin(fusion.steps, "+"));
  }
  return absl::StrCat(absl::StrJoin(groups, " "), "; ",
                      program->buffers[program->scratch_buffer].bytes, " bytes");
}

TEST(Fusion, LeavesNoIntermediateOfAWholeJob) {
  EXPECT_EQ(Fusions({FloatInput("logits", {1, 21, 128, 128})},
                    {{ResizeOp{1024, 1024}}, {IndexReduceOp{.axes = {1}}}}),
            "0+1; 0 bytes");
  EXPECT_EQ(Fusions({FloatInput("queries", {64, 384}), FloatInput("gallery", {100'000, 384})},
                    {{MatmulOp{.transpose_b = true}}, {TopKOp{.k = 10}}}),
            "0+1; 0 bytes");
  EXPECT_EQ(Fusions({FloatInput("x", {256, 21843})}, {{SoftmaxOp{}}, {TopKOp{.k = 5}}}),
            "0+1; 0 bytes");
  EXPECT_EQ(Fusions({FloatInput("x", {8, 300, 91})}, {{UnaryOp{UnaryKind::kSigmoid}},
                                                      {ReorderOp{.reshape = Dims{8, -1}}},
                                                      {TopKOp{.k = 100}}}),
            "0+2; 0 bytes");
}

TEST(Fusion, TakesAValueThatOneChainReadsTwice) {
  EXPECT_EQ(Fusions({FloatInput("a", {9, 64}), FloatInput("b", {64})},
                    {{MapOp{MapKind::kSubtract}, {}, {"d"}},
                     {UnaryOp{UnaryKind::kAbs}, {}, {"size"}},
                     {MapOp{MapKind::kMultiply}, {"size", "d"}},
                     {ReduceOp{}}}),
            "0+1+2+3; 0 bytes");
}

TEST(Fusion, StoresWhatIsWantedSharedBroadcastOrReordered) {
  const std::vector inputs = {FloatInput("x", {8, 8}), FloatInput("row", {8})};
  const Step exp{UnaryOp{UnaryKind::kExp}, {"x"}, {"e"}};
  const Step sum{ReduceOp{.axes = {1}, .keep_dims = true}, {}, {"sum"}};
  EXPECT_EQ(Fusions(inputs, {exp, sum}, {{"e"}, {"sum"}}), "; 0 bytes");
  EXPECT_EQ(Fusions(inputs, {exp, sum, {MapOp{MapKind::kDivide}, {"e", "sum"}}}), "; 512 bytes");
  EXPECT_EQ(Fusions(inputs, {{exp.op, {"row"}, {"e"}}, {MapOp{}, {"x", "e"}}, sum}),
            "1+2; 256 bytes");
  EXPECT_EQ(Fusions(inputs, {exp, {ReorderOp{.flip = {0}}}, sum}), "; 256 bytes");
}

TEST(Fusion, StartsAgainAtASecondProducerAndWhereAFormulaIsFull) {
  EXPECT_EQ(
      Fusions({FloatInput("a", {8, 3}), FloatInput("b", {3, 8})}, {{MatmulOp{}},
                                                                   {UnaryOp{UnaryKind::kSigmoid}},
                                                                   {ResizeOp{32, 32}},
                                                                   {UnaryOp{UnaryKind::kNot}}}),
      "0+1 2+3; 256 bytes");
  const std::vector<Step> many(Formula::kMaxInstructions + 2, {UnaryOp{UnaryKind::kTanh}});
  EXPECT_TRUE(Fusions({FloatInput("x", {64})}, many).starts_with("0+1 2+3+4+"));
}

TEST(Fusion, LeavesAProducerWhoseWorkTheConsumerWouldRepeat) {
  const auto softmax = [](const Dims& shape, const Op& next) {
    return Fusions({FloatInput("x", shape)}, {{SoftmaxOp{}}, {next}}).starts_with("0+1");
  };
  EXPECT_TRUE(softmax({32, 152'000}, TopKOp{.k = 5}));
  EXPECT_TRUE(softmax({32, 100}, ReduceOp{.axes = {0}}));
  EXPECT_FALSE(softmax({32, 152'000}, ReduceOp{.axes = {0}}));
  EXPECT_FALSE(softmax({1, 8'000'000}, UnaryOp{}));
  const auto product = [](const Dims& axes) {
    return Fusions({FloatInput("a", {64, 384}), FloatInput("b", {384, 40'000})},
                   {{MatmulOp{}}, {ReduceOp{.axes = axes}}})
        .starts_with("0+1");
  };
  EXPECT_TRUE(product({0}));
  EXPECT_TRUE(product({1}));
  EXPECT_FALSE(product({0, 1}));
}

TEST(Fusion, NeverHoldsManyIntermediatesThatStepsNeedOneByOne) {
  const Op gather = GatherOp{};
  std::vector<Step> steps = {{gather, {"table", "rows"}, {"sum0"}}};
  for (int i = 1; i < 8; ++i) {
    steps.push_back({gather, {"table", "rows"}, {absl::StrCat("part", i)}});
    steps.push_back(
        {MapOp{}, {absl::StrCat("sum", i - 1), absl::StrCat("part", i)}, {absl::StrCat("sum", i)}});
  }
  steps.push_back({ReduceOp{}});
  const std::vector inputs = {FloatInput("table", {100, 1024}),
                              ProgramInput{"rows", {DType::kInt32, {1024}}}};
  const Program program = *Compile(inputs, steps, {});
  EXPECT_LT(program.buffers[program.scratch_buffer].bytes, 5 * (4 << 20));
}

TEST(Refusals, PlansThatWouldThemselvesBeLarge) {
  const std::vector inputs = {FloatInput("x", {2, 2})};
  const Step join{ConcatOp{}, std::vector<std::string>(256, "x")};
  EXPECT_EQ(Fusions(inputs, std::vector(255, join)),
            "step 16 (concat): the steps so far need 4352 kernels, expected at most 4096");
  const Step grow{ResizeOp{.height = 65536, .width = 65536, .dtype = DType::kFloat64}, {"x"}};
  EXPECT_EQ(
      Fusions(inputs, std::vector(255, grow)),
      "step 32 (resize): the steps so far need 69206016 bytes of tables, expected at most 64 MiB");
}

// A later kernel that read the input would cost the update its place.
TEST(Fusion, MovesNoReadPastAnUpdateInPlace) {
  const absl::StatusOr<Program> program =
      Compile(std::vector{FloatInput("state", {64}), ProgramInput{"at", {DType::kInt32, {1, 1}}},
                          FloatInput("one", {1})},
              std::vector<Step>{{UnaryOp{UnaryKind::kExp}, {"state"}, {"e"}},
                                {ScatterOp{}, {"state", "at", "one"}, {"next"}},
                                {ReduceOp{}, {"e"}, {"sum"}}},
              std::vector<ProgramOutput>{{.name = "next", .replaces_input = 0}, {"sum"}});
  ASSERT_TRUE(program.ok()) << program.status();
  EXPECT_EQ(program->buffers[0].use, BufferUse::kInPlace);
}

TEST(Fusion, CostsWhatItsProducerDoesAndLessThanItsParts) {
  const std::vector inputs = {FloatInput("a", {64, 384}), FloatInput("b", {384, 100'000})};
  const std::vector<Step> steps = {{MatmulOp{}, {}, {"scores"}},
                                   {UnaryOp{UnaryKind::kRelu}, {}, {"kept"}},
                                   {TopKOp{.k = 10}, {}, {"best"}}};
  const Program fused = *Compile(inputs, steps, {});
  const Program apart =
      *Compile(inputs, steps, std::vector<ProgramOutput>{{"scores"}, {"kept"}, {"best"}});
  double parts = 0;
  for (const Kernel& kernel : apart.kernels) parts += Effort(kernel);
  EXPECT_GT(Effort(fused.kernels.at(0)), Effort(apart.kernels.at(0)));
  EXPECT_LT(Effort(fused.kernels.at(0)), parts);
}

TEST(Refusals, UnaryWhereAndResize) {
  const auto of = [](DType type) { return ProgramInput{"", {type, {2}}}; };
  const ProgramInput truths = of(DType::kBool);
  EXPECT_EQ(Fusions({truths}, {{UnaryOp{UnaryKind::kNeg}}}),
            "step 0 (unary): the input is bool, expected a number, or NOT");
  EXPECT_EQ(Fusions({truths, of(DType::kInt8), of(DType::kUInt64)}, {{WhereOp{}}}),
            "step 0 (where): a and b are int8 and uint64, expected types that one type holds "
            "exactly, or a dtype");
  EXPECT_EQ(
      Fusions({truths, FloatInput("a", {3}), FloatInput("b", {})}, {{WhereOp{}}}),
      "step 0 (where): the inputs have shapes [2], [3] and [], expected shapes that broadcast");
  EXPECT_EQ(Fusions({FloatInput("x", {4, 0})}, {{ResizeOp{2, 2}}}),
            "step 0 (resize): the input has shape [4, 0], expected two last axes of 1 to 65536");
  EXPECT_EQ(Fusions({FloatInput("x", {4, 4})}, {{ResizeOp{2}}}),
            "step 0 (resize): height and width are 2 and 0, expected 1 to 65536");
}

}  // namespace
}  // namespace tensormill
