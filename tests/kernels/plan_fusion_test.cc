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
            "step 0 (resize): the input has shape [4, 0], expected two last axes of 1 to 1048576");
  EXPECT_EQ(Fusions({FloatInput("x", {4, 4})}, {{ResizeOp{2}}}),
            "step 0 (resize): height and width are 2 and 0, expected 1 to 1048576");
}

}  // namespace
}  // namespace tensormill
