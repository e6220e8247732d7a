// Concat, and the options of Scatter, Gather and Image: their refusals, kernels and costs.
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

absl::StatusOr<Program> PlanAlone(const Op& op, const std::vector<TensorType>& types,
                                  const std::vector<ProgramOutput>& outputs = {}) {
  std::vector<ProgramInput> inputs;
  inputs.reserve(types.size());
  for (const TensorType& type : types) inputs.push_back({.type = type});
  return Compile(inputs, std::vector<Step>{{op}}, outputs);
}

void IsRefused(const Op& op, const std::vector<TensorType>& types, const char* message) {
  EXPECT_EQ(PlanAlone(op, types).status(),
            absl::InvalidArgumentError(absl::StrCat("step 0 (", OpName(op), "): ", message)));
}

TEST(OptionRefusals, Concat) {
  using enum DType;
  IsRefused(ConcatOp{}, {}, "got 0 inputs, expected 1 or more");
  IsRefused(ConcatOp{}, {{kInt8, {}}}, "axis is 0, but a scalar has no axes");
  IsRefused(ConcatOp{.axis = -1}, {{kInt8, {2, 3}}, {kInt8, {2, 0}}, {kInt8, {3, 3}}},
            "input 2 has shape [3, 3], expected the first input's [2, 3] on every axis but 1");
  IsRefused(ConcatOp{.axis = 1}, {{kInt8, {2, 3}}, {kInt8, {0}}},
            "input 1 has shape [0], expected the first input's [2, 3] on every axis but 1");
  IsRefused(
      ConcatOp{}, {{kInt8, {1}}, {kUInt8, {1}}, {kUInt64, {1}}},
      "the inputs include uint64 and int8, expected types that one type holds exactly: set dtype");
  IsRefused(ConcatOp{}, std::vector<TensorType>(128, {kInt8, {int64_t{1} << 56}}),
            "the sizes on axis 0 overflow, expected a sum under 2^63");
}

TEST(OptionRefusals, ScatterAndGather) {
  using enum DType;
  const TensorType indices{kInt32, {2, 1}};
  IsRefused(ScatterOp{.kind = ScatterKind::kMean}, {{kBool, {3}}, indices, {kBool, {2}}},
            "data is bool, expected numbers for reduction MEAN");
  IsRefused(GatherOp{.fill = int64_t{-1}}, {{kUInt8, {3}}, indices},
            "fill: value is -1, expected a whole number in [0, 255] for uint8");
  IsRefused(GatherOp{.fill = std::nan("")}, {{kInt8, {0}}, indices},
            "fill: value is nan, expected a whole number in [-128, 127] for int8");
  IsRefused(GatherOp{.fill = 1e5}, {{kFloat16, {3}}, indices},
            "fill: value is 100000, expected one in the range of float16");
}

TEST(OptionRefusals, Image) {
  using enum ImageOp::Format;
  const auto bytes = [](const Dims& shape) { return TensorType{DType::kUInt8, shape}; };
  const TensorType frame = bytes({6, 8});
  IsRefused(ImageOp{.source = kRgba}, {bytes({6, 8, 3})},
            "the frames are uint8[6, 8, 3], expected uint8[H, W, 4], or a batch of those");
  IsRefused(ImageOp{.source = kYuyv}, {bytes({6, 6})},
            "the frames are uint8[6, 6], expected uint8[H, W, 2] or [H, W * 2] with W even, or a "
            "batch of those");
  IsRefused(ImageOp{.source = kYuyv, .batch = true}, {bytes({6, 8, 2})},
            "the frames are uint8[6, 8, 2], expected a batch of uint8[H, W, 2] or [H, W * 2] with "
            "W even");
  for (const ImageOp::Format source : {kYuyv, kNv21, kYv12}) {
    IsRefused(ImageOp{.source = source}, {bytes({6, 6, 4})},
              "the frames are uint8[6, 6, 4], which looks like a colour picture; expected source "
              "RGBA or BGRA, or `batch` for frames of that width");
  }
  IsRefused(ImageOp{.source = kGray, .target = kBgra}, {frame},
            "target has an alpha channel, expected RGB, BGR or GRAY");
  IsRefused(ImageOp{.source = kGray, .target = kYuyv}, {frame},
            "target is a YUV format, expected RGB, BGR or GRAY");
  IsRefused(ImageOp{.source = kGray, .filter = Filter::kArea, .antialias = true}, {frame},
            "antialias is set, expected it only with filter BILINEAR or BICUBIC");
  IsRefused(ImageOp{.source = kGray, .shorter_side = 4}, {frame},
            "height is 0, outside [1, 16384]");
  ImageOp op{.source = kGray, .height = 4, .width = 4, .shorter_side = -1};
  IsRefused(op, {frame}, "shorter_side is -1, outside [1, 16384]");
  op.shorter_side = 256;
  IsRefused(op, {bytes({1, 8192})},
            "shorter_side is 256, which makes the longer side 2097152, expected at most 1048576");
  op.letterbox = true;
  IsRefused(op, {frame}, "shorter_side and letterbox are both set, expected at most one of them");
}

TEST(OptionPlans, AMeanOfTheUpdatesStaysInPlaceAndCostsByThem) {
  const ScatterOp op{.kind = ScatterKind::kMean, .exclude_old = true, .drop_invalid = true};
  const absl::StatusOr<Program> program =
      PlanAlone(op, {{DType::kFloat32, {1 << 30}}, {DType::kInt32, {5, 1}}, {DType::kFloat32, {5}}},
                {{.replaces_input = 0}});
  ASSERT_TRUE(program.ok()) << program.status();
  EXPECT_EQ(program->buffers[0].use, BufferUse::kInPlace);
  EXPECT_EQ(program->commit_kernel, 1);
  for (const Kernel& kernel : program->kernels) EXPECT_LT(Effort(kernel), 1000);
}

TEST(OptionPlans, AWindowAloneCostsNoPixels) {
  const std::vector<ProgramInput> inputs = {{.type = {DType::kUInt8, {1080, 1920, 3}}}};
  const std::vector<Step> steps = {{ImageOp{.window = true}, {}, {"", "window"}}};
  const absl::StatusOr<Program> program = Compile(inputs, steps, {});
  ASSERT_TRUE(program.ok()) << program.status();
  ASSERT_EQ(program->kernels.size(), 1);
  EXPECT_LT(Effort(program->kernels[0]), 1000);
}

}  // namespace
}  // namespace tensormill
