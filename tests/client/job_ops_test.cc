// As ops_test.cc, for the ops of mathematics and of pictures.
#include <cmath>
#include <iterator>

#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

// The parameter is ClientOptions::use_direct.
class JobOps : public testing::TestWithParam<bool> {
 protected:
  const Client client{ClientOptions{.address = SharedAddress(), .use_direct = GetParam()}};
  const Array x = Make<int32_t>({2, 3}, {1, -7, 5, 5, 2, 5});
  const Array dot = Make<uint8_t>({3, 3}, {0, 0, 0, 0, 90, 0, 0, 0, 0});
};
INSTANTIATE_TEST_SUITE_P(DirectAndGrpc, JobOps, testing::Bool());

TEST_P(JobOps, Elementwise) {
  EXPECT_THAT(Values<int8_t>(client.Unary(x, {UnaryKind::kRelu, DType::kInt8})),
              ElementsAre(1, 0, 5, 5, 2, 5));
  EXPECT_THAT(Values(client.Map(x, Fill{DType::kInt32, {}, 2.0}, {MapKind::kPow})),
              ElementsAre(1, 49, 25, 25, 4, 25));
  EXPECT_THAT(Values<float>(client.Where(Counting({3}), x, Fill{DType::kInt8}, {DType::kFloat32})),
              ElementsAre(0, -7, 5, 0, 2, 5));
  EXPECT_THAT(Values<int16_t>(client.Concat({x, Counting({2, 1})}, {-1, DType::kInt16})),
              ElementsAre(1, -7, 5, 0, 5, 2, 5, 1));
}

TEST_P(JobOps, SoftmaxAndMatmul) {
  const Fill row{DType::kFloat32, {1, 4}, 3.0};
  EXPECT_THAT(Values<float>(client.Softmax(row)),
              Pointwise(FloatNear(1e-6), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_THAT(Values<double>(client.Softmax(row, {0, /*log=*/true, DType::kFloat64})),
              ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Values<int64_t>(client.Matmul(x, x, {.transpose_b = true})),
              ElementsAre(75, 16, 16, 54));
  EXPECT_THAT(
      Values(client.Matmul(x, Counting({2}), {.transpose_a = true, .dtype = DType::kInt32})),
      ElementsAre(5, 2, 5));
}

TEST_P(JobOps, ScatterAndGatherWithInvalidIndices) {
  const Array indices = Make<int64_t>({3, 1}, {0, -1, 0});
  const ScatterOp mean{.kind = ScatterKind::kMean, .exclude_old = true, .drop_invalid = true};
  EXPECT_THAT(Values<float>(client.Scatter(Fill{DType::kFloat32, {2}, 9.0}, indices,
                                           Make<float>({3}, {1, 50, 2}), mean)),
              ElementsAre(1.5, 9));
  EXPECT_THAT(Values(client.Gather(x.view().Select(0, 0), indices, {.fill = 0.0})),
              ElementsAre(1, 0, 1));
}

TEST_P(JobOps, Resize) {
  const Array ramp = Make<uint8_t>({1, 2}, {0, 12});
  EXPECT_THAT(Values<float>(client.Resize(ramp, {1, 4})), ElementsAre(0, 3, 9, 12));
  EXPECT_THAT(Values<uint8_t>(client.Resize(ramp, {1, 4, ResizeOp::Filter::kNearest})),
              ElementsAre(0, 0, 12, 12));
  const ResizeOp corners{.height = 1, .width = 5, .align_corners = true, .dtype = DType::kFloat64};
  EXPECT_THAT(Values<double>(client.Resize(ramp, corners)), ElementsAre(0, 3, 6, 9, 12));
}

TEST_P(JobOps, Filters) {
  const View column(dot.values<uint8_t>().data(), {3, 3, 1});
  EXPECT_THAT(
      Values<uint8_t>(client.Blur(column, {.height = 1, .width = 3, .channels_last = true})),
      ElementsAre(0, 0, 0, 60, 30, 60, 0, 0, 0));
  const BlurOp gaussian{BlurOp::Kind::kGaussian, 1, 3, /*sigma=*/1, false, DType::kFloat32};
  EXPECT_NEAR(Values<float>(client.Blur(dot, gaussian)).at(4), 90 / (1 + 2 * std::exp(-0.5)), 1e-3);
  EXPECT_THAT(Values<uint8_t>(client.Morphology(column, {MorphologyOp::Kind::kDilate, 3, 1, true})),
              ElementsAre(0, 90, 0, 0, 90, 0, 0, 90, 0));
  EXPECT_THAT(Values(client.Morphology(x, {MorphologyOp::Kind::kErode, 3, 1})),
              ElementsAre(1, -7, 5, 1, -7, 5));
}

TEST_P(JobOps, Components) {
  const Array mask = Make<bool>({2, 3}, {true, false, false, false, true, true});
  EXPECT_THAT(Values(Must(client.Components(mask, {2})).areas), ElementsAre(3, 0));
  const Regions apart = Must(client.Components(mask, {2, /*min_area=*/2, /*connectivity=*/4}));
  EXPECT_THAT(Values(apart.boxes), ElementsAre(1, 1, 3, 2, 0, 0, 0, 0));
  EXPECT_THAT(Values<int64_t>(apart.count), ElementsAre(1));
}

TEST_P(JobOps, ImageGivesItsWindows) {
  const ImageOp op{.source = ImageOp::Format::kBgra, .height = 8, .width = 8, .letterbox = true};
  const Images boxed = Must(client.ImageWithWindows(Fill{DType::kUInt8, {10, 20, 4}}, op));
  EXPECT_THAT(boxed.images.shape(), ElementsAre(1, 3, 8, 8));
  EXPECT_THAT(Values<float>(boxed.windows), ElementsAre(0, 2, 8, 6));
}

TEST_P(JobOps, AValueOutsideItsEnumIsRefused) {
  EXPECT_THAT(client.Unary(x, {static_cast<UnaryKind>(200)}).status(),
              Fails(Code::kInvalidArgument, "op is -1"));
}

TEST_P(JobOps, TheReplySaysWhichStepsWereFused) {
  const Response response = Must(client.Run(
      Request().Input(Fill{DType::kFloat32, {64, 64}}).Step(UnaryOp{}).Step(ReduceOp{})));
  EXPECT_THAT(response.execution.fused, ElementsAre(ElementsAre(0, 1)));
}

// A PNG file of zeros, one bit deep. Its rows are in one stored block, so they take under 64 KiB.
std::vector<uint8_t> BlackPng(uint32_t height, uint32_t width) {
  std::vector<uint8_t> file = {0x89, 'P', 'N', 'G', '\r', '\n', 0x1A, '\n'};
  const auto put = [](std::vector<uint8_t>& bytes, uint32_t number) {
    for (const int shift : {24, 16, 8, 0}) bytes.push_back(number >> shift);
  };
  const auto add_chunk = [&](const std::vector<uint8_t>& typed) {
    uint32_t crc = ~0U;
    for (const uint8_t byte : typed) {
      crc ^= byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320;
    }
    put(file, typed.size() - 4);
    std::ranges::copy(typed, std::back_inserter(file));
    put(file, ~crc);
  };
  std::vector<uint8_t> header = {'I', 'H', 'D', 'R'};
  for (const uint32_t number : {width, height, 1U << 24}) put(header, number);
  header.push_back(0);
  add_chunk(header);
  const uint32_t size = height * (1 + (width + 7) / 8);
  std::vector<uint8_t> data = {'I', 'D', 'A', 'T', 0x78, 1, 1};
  for (const uint32_t byte : {size, size >> 8, ~size, ~size >> 8}) data.push_back(byte);
  data.resize(data.size() + size);
  put(data, size << 16 | 1);  // Adler-32
  add_chunk(data);
  add_chunk({'I', 'E', 'N', 'D'});
  return file;
}

TEST_P(JobOps, OneRequestDecodesFilesOfOneLengthAndManySizes) {
  std::vector<uint8_t> file(70000);  // holds any BlackPng, and what follows one is ignored
  Request request;
  request.Input(View(file.data(), {std::ssize(file)})).Step(DecodeOp{ImageOp::Format::kGray});
  for (const int side : {200, 200, 200, 500, 500, 8, 300}) {
    std::ranges::copy(BlackPng(side, side + 1), file.begin());
    EXPECT_THAT(Must(client.Plan(request)),
                ElementsAre(TensorType{DType::kUInt8, {side, side + 1}}));
    const Response response = Must(client.Run(request));
    EXPECT_THAT(response.outputs.at(0).shape(), ElementsAre(side, side + 1));
    if (GetParam() && side > 8) {
      EXPECT_THAT(response.output_routes, ElementsAre(Route::kStaged));
    }
  }
  Stream stream = client.OpenStream();
  std::ranges::copy(BlackPng(600, 600), file.begin());
  Must(stream.Send(request));
  EXPECT_THAT(Must(stream.Receive()).outputs.at(0).shape(), ElementsAre(600, 600));
  EXPECT_THAT(
      client.Decode(View(file.data(), {std::ssize(file)}), {.max_pixels = 1000}).status().message(),
      HasSubstr("1000"));
}

TEST_P(JobOps, APipelineTakesAFile) {
  const auto server = StartServer({"--models", TENSORMILL_SOURCE_PATH "/pipelines"});
  const Client served(ClientOptions{.address = server->address(), .use_direct = GetParam()});
  for (const int side : {100, 700}) {
    const std::vector<uint8_t> file = BlackPng(side, side);
    Request request;
    request.Pipeline("photo_input").Input(View(file.data(), {std::ssize(file)})).Output("images");
    const Response response = Must(served.Run(request));
    EXPECT_THAT(response.outputs.at(0).shape(), ElementsAre(1, 3, 224, 224));
    EXPECT_THAT(response.output_routes, ElementsAre(GetParam() ? Route::kStaged : Route::kInline));
  }
}

}  // namespace
}  // namespace tensormill::client
