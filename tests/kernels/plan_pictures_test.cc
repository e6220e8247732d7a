// How Blur, Morphology, Components and Decode are planned, and what they refuse.
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "kernels/plan/cost.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

constexpr PictureHeader kPhoto{PictureHeader::Format::kJpeg, 6, 30, 40, 0};

ProgramInput Bytes(const Dims& shape) { return {.name = "x", .type = {DType::kUInt8, shape}}; }

ProgramInput PhotoFile() {
  ProgramInput file = Bytes({999});
  file.picture = kPhoto;
  return file;
}

absl::StatusOr<Program> PlanPictureOp(const Op& op, const ProgramInput& x) {
  const Step step{op};
  return Compile({&x, 1}, {&step, 1}, {});
}

void RefusesPictureOp(const Op& op, const ProgramInput& x, const std::string& message) {
  EXPECT_EQ(PlanPictureOp(op, x).status(),
            absl::InvalidArgumentError(std::string("step 0 (") + OpName(op) + "): " + message));
}

TEST(Refusals, BlurAndMorphology) {
  using enum BlurOp::Kind;
  const ProgramInput x = Bytes({4, 5});
  RefusesPictureOp(BlurOp{kBox, 3, 3}, Bytes({4}),
                   "x is uint8[4], expected a shape that ends in height and width");
  RefusesPictureOp(MorphologyOp{.height = 3, .width = 3, .channels_last = true}, x,
                   "x is uint8[4, 5], expected a shape that ends in height, width and channels");
  RefusesPictureOp(MorphologyOp{.height = 4096, .width = 1}, x,
                   "the window is 4096 by 1, expected sides from 1 to 4095");
  RefusesPictureOp(BlurOp{kGaussian}, x, "the window is 0 by 0, expected sides from 1 to 4095");
  RefusesPictureOp(BlurOp{kGaussian, 3, 4}, x,
                   "the window is 3 by 4, expected odd sides with GAUSSIAN");
  RefusesPictureOp(BlurOp{kBox, 3, 3, 1.5}, x, "sigma is 1.5, expected 0 with BOX");
  RefusesPictureOp(BlurOp{kGaussian, 3, 3, NAN}, x,
                   "sigma is nan, expected a finite number, 0 or more");
  RefusesPictureOp(BlurOp{kGaussian, 0, 0, 700}, x,
                   "sigma is 700, which takes a window of 4201, expected at most 4095");
  RefusesPictureOp(BlurOp{.height = 3, .width = 3, .dtype = DType::kBool}, x,
                   "dtype is bool, expected a number type");
}

TEST(Refusals, Components) {
  const ProgramInput x = Bytes({4, 5});
  RefusesPictureOp(ComponentsOp{}, x, "max_total is 0, expected 1 or more");
  RefusesPictureOp(ComponentsOp{1, -1}, x, "min_area is -1, expected 0 or more");
  RefusesPictureOp(ComponentsOp{1, 0, 6}, x, "connectivity is 6, expected 4 or 8");
  RefusesPictureOp(ComponentsOp{1}, Bytes({4}),
                   "masks is uint8[4], expected a shape that ends in height and width");
  RefusesPictureOp(ComponentsOp{1}, Bytes({1 << 16, 1 << 15}),
                   "a mask has 2147483648 elements, expected under 2^31");
}

TEST(Refusals, Decode) {
  ProgramInput file = PhotoFile();
  RefusesPictureOp(DecodeOp{ImageOp::Format::kNv12}, file,
                   "target is a YUV format or has alpha, expected RGB, BGR or GRAY");
  RefusesPictureOp(DecodeOp{.max_pixels = -1}, file, "max_pixels is -1, expected 0 or more");
  RefusesPictureOp(DecodeOp{.max_pixels = 1199}, file,
                   "the picture is 40 wide and 30 high, which is 1200 pixels, expected at most "
                   "max_pixels, 1199");
  RefusesPictureOp(DecodeOp{}, Bytes({4, 5}),
                   "the file is uint8[4, 5], expected uint8 with one axis");
  const Step steps[] = {{ReorderOp{}}, {DecodeOp{}}};
  EXPECT_EQ(Compile({&file, 1}, steps, {}).status().message(),
            "step 1 (decode): the file is a step's result, expected an input of the request");
  file.strides = {2};
  RefusesPictureOp(DecodeOp{}, file, "the file's stride is 2, expected 1");
}

TEST(Decode, GivesTheUprightShape) {
  EXPECT_EQ(PlanPictureOp(DecodeOp{}, PhotoFile())->outputs[0].type.shape, (Dims{40, 30, 3}));
  EXPECT_EQ(PlanPictureOp(DecodeOp{ImageOp::Format::kGray}, PhotoFile())->outputs[0].type.shape,
            (Dims{40, 30}));
}

TEST(Decode, NeverFollowsAnUpdateInPlace) {
  const ProgramInput inputs[] = {PhotoFile(),
                                 {"table", {DType::kFloat32, {9}}},
                                 {"place", {DType::kInt32, {1, 1}}},
                                 {"one", {DType::kFloat32, {}}}};
  const Step update{ScatterOp{}, {"table", "place", "one"}, {"new"}};
  const Step decode{DecodeOp{}, {"x"}, {"picture"}};
  const ProgramOutput outputs[] = {{.name = "new", .replaces_input = 1}, {.name = "picture"}};
  EXPECT_EQ(Compile(inputs, std::vector{decode, update}, outputs)->buffers[1].use,
            BufferUse::kInPlace);
  EXPECT_EQ(Compile(inputs, std::vector{update, decode}, outputs)->buffers[1].use,
            BufferUse::kInput);
}

TEST(Costs, FollowAWindowsSidesAndNotItsArea) {
  const auto effort = [](int64_t side) {
    const MorphologyOp op{.height = side, .width = side};
    return Effort(PlanPictureOp(op, Bytes({999, 999}))->kernels.back());
  };
  EXPECT_GT(effort(200), 1.5 * effort(100));
  EXPECT_LT(effort(200), 2 * effort(100));
}

}  // namespace
}  // namespace tensormill
