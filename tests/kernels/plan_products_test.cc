// What the planner makes of Matmul and Softmax: refusals, kernels and costs.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "kernels/plan/cost.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

ProgramInput Operand32(const Dims& shape, const Dims& strides = {}) {
  return {.type = {DType::kFloat32, shape}, .strides = strides};
}

absl::StatusOr<Program> PlanAlone(const Op& op, const std::vector<ProgramInput>& inputs) {
  const Step step{.op = op};
  return Compile(inputs, {&step, 1}, {});
}

std::string WhyRefused(const Op& op, const std::vector<ProgramInput>& inputs) {
  const std::string message(PlanAlone(op, inputs).status().message());
  return message.substr(message.find(':') + 2);
}

Kernel OnlyProduct(const MatmulOp& op, const ProgramInput& a, const ProgramInput& b) {
  const Program program = PlanAlone(op, {a, b}).value();
  EXPECT_EQ(program.kernels.size(), 1);
  EXPECT_EQ(program.kernels.back().kind, KernelKind::kMatmul);
  return program.kernels.back();
}

TEST(Refusals, Matmul) {
  const ProgramInput x = Operand32({2, 3});
  const ProgramInput bytes = {.type = {DType::kUInt8, {3}}};
  EXPECT_EQ(WhyRefused(MatmulOp{}, {x}), "got 1 input, expected 2 (a, b)");
  EXPECT_EQ(WhyRefused(MatmulOp{}, {x, Operand32({})}),
            "the inputs have shapes [2, 3] and [], expected at least one axis each");
  EXPECT_EQ(WhyRefused(MatmulOp{}, {x, x}),
            "the inputs have shapes [2, 3] and [2, 3], expected a's 3 columns to match b's 2 rows");
  EXPECT_EQ(WhyRefused(MatmulOp{.transpose_b = true}, {x, bytes}),
            "the inputs have shapes [2, 3] and [3] (to be transposed), expected at least two axes "
            "to transpose");
  EXPECT_EQ(WhyRefused(MatmulOp{}, {Operand32({2, 1, 1}), Operand32({3, 1, 1})}),
            "the inputs have shapes [2, 1, 1] and [3, 1, 1], expected leading axes that broadcast");
  EXPECT_EQ(WhyRefused(MatmulOp{.dtype = DType::kInt32}, {x, bytes}),
            "dtype is int32, expected a float type for inputs of float32 and uint8");
  EXPECT_EQ(WhyRefused(MatmulOp{.dtype = DType::kBool}, {bytes, bytes}),
            "dtype is bool, expected an integer or a float type");
  EXPECT_EQ(WhyRefused(MatmulOp{}, {Operand32({1 << 30, 0}), Operand32({0, 1 << 30})}),
            "the result: shape [1073741824, 1073741824] overflows, expected at most 2^56 bytes");
}

TEST(Refusals, Softmax) {
  const ProgramInput x = Operand32({2, 3});
  EXPECT_EQ(WhyRefused(SoftmaxOp{}, {x, x}), "got 2 inputs, expected 1 (x)");
  EXPECT_EQ(WhyRefused(SoftmaxOp{2}, {x}), "axis is 2, outside [-2, 1] for rank 2");
  EXPECT_EQ(WhyRefused(SoftmaxOp{}, {Operand32({})}), "axis is -1, but a scalar has no axes");
  EXPECT_EQ(WhyRefused(SoftmaxOp{}, {{.type = {DType::kInt8, {3}}}}),
            "the input is int8, expected a float type: cast it first");
  EXPECT_EQ(WhyRefused(SoftmaxOp{.dtype = DType::kUInt8}, {x}),
            "dtype is uint8, expected a float type");
}

TEST(MatmulPlans, CopyNoInput) {
  const ProgramInput gallery = {.type = {DType::kFloat16, {1000, 384}}};
  const MatmulPlan plan =
      OnlyProduct({.transpose_b = true}, Operand32({64, 384}, {-2, 200}), gallery).plan.matmul;
  EXPECT_EQ(plan.compute_type, DType::kFloat32);
  EXPECT_EQ(plan.Rows(), 64);
  EXPECT_EQ(plan.RowLength(), 1000);
}

TEST(MatmulPlans, JoinBatchesThatShareAMatrix) {
  const MatmulPlan plan = OnlyProduct({}, Operand32({5, 7, 2, 3}), Operand32({3, 4})).plan.matmul;
  EXPECT_EQ(plan.batches.Count(), 1);
  EXPECT_EQ(plan.a.lines, 70);
}

TEST(MatmulPlans, GiveAColumnOfResultsAsOneRow) {
  const MatmulPlan plan = OnlyProduct({}, Operand32({1000, 384}), Operand32({384})).plan.matmul;
  EXPECT_EQ(plan.Rows(), 1);
  EXPECT_EQ(plan.RowLength(), 1000);
}

TEST(Costs, CountTheArithmeticOfAProduct) {
  constexpr double kServersLimit = 0x1p38;
  const auto cube = [](DType type, int64_t side) {
    const ProgramInput x = {.type = {type, {side, side}}, .strides = {0, 0}};
    return OnlyProduct({}, x, x);
  };
  EXPECT_LT(WorkBytes(cube(DType::kFloat32, 8192)), kServersLimit);
  EXPECT_GT(WorkBytes(cube(DType::kFloat32, 16384)), kServersLimit);
  EXPECT_GT(WorkBytes(cube(DType::kInt64, 8192)), kServersLimit);
  EXPECT_FALSE(IsTooLongForGpu(cube(DType::kFloat32, 8192)));
  EXPECT_FALSE(IsTooLongForGpu(cube(DType::kFloat64, 4096)));
  EXPECT_TRUE(IsTooLongForGpu(cube(DType::kFloat64, 4097)));
}

}  // namespace
}  // namespace tensormill
