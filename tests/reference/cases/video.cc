// Image and Nms: answers written out, extreme sizes, and random requests.
#include <utility>

#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {
namespace {

using enum DType;
using Format = ImageOp::Format;
using Classes = NmsOp::Classes;

Case WithAnswer(const char* id, Op op, std::vector<Tensor> inputs, std::vector<Tensor> answer) {
  Case test = MakeCase(id, std::move(op), std::move(inputs));
  test.literal = std::move(answer);
  return test;
}

Tensor RandomCrops(Random& random, const Dims& shape, int64_t height, int64_t width) {
  Tensor crops(random.Pick({kInt16, kInt32, kInt64, kFloat32, kFloat64}), shape);
  for (int64_t i = 0; i < crops.count(); ++i) {
    const double side = static_cast<double>(i % 2 == 0 ? width : height);
    crops.Set(i, i % 4 < 2 ? random.Uniform(-0.3, 0.7) * side
                           : crops.Get(i - 2) + random.Uniform(-0.05, 1.3) * side);
    if (random.OneIn(60)) crops.Set(i, random.Pick(EdgeValues(crops.dtype())));
  }
  return random.Restride(crops);
}

std::vector<double> PerChannel(Random& random, int channels, double low, double high) {
  std::vector<double> values(random.Pick({0, 1, channels}));
  for (double& value : values) value = random.Uniform(low, high);
  return values;
}

// On a grid, so that overlaps are common and often exactly at the threshold.
Tensor RandomBoxes(Random& random, const Dims& shape, BoxForm form) {
  Tensor boxes(random.OneIn(4) ? random.Pick({kInt16, kFloat16, kFloat64}) : kFloat32, shape);
  const int64_t grid = random.Pick({4, 20, 300});
  for (int64_t i = 0; i < boxes.count(); ++i) {
    const Real from = i % 4 >= 2 && form == BoxForm::kCorners ? boxes.Get(i - 2) : 0;
    boxes.Set(i, i % 4 < 2 ? random.Between(0, grid) : from + random.Between(-2, 12));
  }
  if (IsFloat(boxes.dtype()) && random.OneIn(4)) random.AddSpecials(boxes, 6);
  return random.Restride(boxes);
}

bool Is420(Format format) {
  return format == Format::kI420 || format == Format::kYv12 || format == Format::kNv12 ||
         format == Format::kNv21;
}

Dims FrameShape(Format format, int64_t height, int64_t width) {
  if (ImageOp::IsPacked(format)) return {height, width, ImageOp::PackedBytes(format)};
  return {Is420(format) ? height * 3 / 2 : height, width};
}

void FormatCases(const Sink& cases) {
  // The colour bars' yellow again, and a colour with its alpha.
  const auto pixel = [&](Format source, const Dims& shape, const std::vector<Real>& bytes,
                         const std::vector<Real>& answer) {
    cases(WithAnswer("", ImageOp{.source = source, .height = 1, .width = 1},
                     {Tensor(kUInt8, shape, bytes)}, {Tensor(kUInt8, {1, 3, 1, 1}, answer)}));
  };
  pixel(Format::kNv21, {3, 2}, {162, 162, 162, 162, 142, 44}, {192, 192, 1});
  pixel(Format::kYv12, {3, 2}, {162, 162, 162, 162, 142, 44}, {192, 192, 1});
  pixel(Format::kYuyv, {1, 2, 2}, {162, 44, 162, 142}, {192, 192, 1});
  pixel(Format::kYuyv, {2, 4}, {162, 44, 162, 142}, {192, 192, 1});
  pixel(Format::kRgba, {1, 2, 4}, {1, 2, 3, 9}, {1, 2, 3});
  pixel(Format::kBgra, {1, 2, 4}, {1, 2, 3, 9}, {1, 2, 3});

  Random random("formats");
  const ImageOp widest{.source = Format::kRgba, .height = 1, .width = 9, .dtype = kFloat32};
  cases(MakeCase("", widest, {random.Values(kUInt8, {2, 16384, 4}, Flavor::kBits)}));
}

void WindowCases(const Sink& cases) {
  // Only the windows are asked for.
  const auto windows = [&](ImageOp op, std::vector<Tensor> inputs,
                           const std::vector<Real>& answer) {
    op.source = Format::kGray;
    op.window = true;
    Case test = WithAnswer("", op, std::move(inputs),
                           {Tensor(kFloat32, {std::ssize(answer) / 4, 4}, answer)});
    test.steps[0].outputs = {"", "windows"};
    cases(test);
  };
  const Tensor frame(kUInt8, {9, 16});
  windows({.height = 5, .width = 7}, {frame}, {0, 0, 7, 5});
  windows({.height = 32, .width = 32, .letterbox = true}, {frame}, {0, 7, 32, 25});
  // The longer side becomes 17, so 4.5 are cut off at each end, and then 5.5.
  windows({.height = 8, .width = 8, .shorter_side = 10}, {frame}, {-4, -1, 13, 9});
  windows({.height = 13, .width = 6, .shorter_side = 10}, {frame}, {-6, 1, 11, 11});
  // Partly outside, wholly outside, empty, and too long.
  windows({.height = 4, .width = 4, .shorter_side = 4},
          {frame, Tensor(kInt32, {4, 4}, {-4, 0, 4, 4, 20, 0, 24, 4, 0, 0, 0, 0, -1e6, 0, 1e6, 1})},
          {-2, 0, 6, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
}

void ConvolutionCases(const Sink& cases) {
  const auto filtered = [](Format source, int64_t height, int64_t width, Filter filter) {
    return ImageOp{.source = source,
                   .height = height,
                   .width = width,
                   .filter = filter,
                   .dtype = kFloat32,
                   .antialias = true};
  };
  // Weights of 3, 3 and 1 in 7, and of -1, 9, 9 and -1 in 16.
  ImageOp halving = filtered(Format::kGray, 1, 2, Filter::kBilinear);
  halving.dtype = kUInt8;
  cases(WithAnswer("antialias", halving, {Tensor(kUInt8, {1, 4}, {0, 70, 140, 210})},
                   {Tensor(kUInt8, {1, 1, 1, 2}, {50, 160})}));
  cases(WithAnswer("bicubic", ImageOp{Format::kGray, {}, 1, 3, Filter::kBicubic},
                   {Tensor(kUInt8, {1, 6}, {0, 0, 0, 160, 160, 160})},
                   {Tensor(kUInt8, {1, 1, 1, 3}, {0, 80, 160})}));

  struct Sizes {
    int64_t frame_height;
    int64_t frame_width;
    int64_t height;
    int64_t width;
  };
  Random random("convolutions");
  // Around the sizes of tiles, of blocks of rows and of their parts, and the longest sums.
  for (const Sizes sizes :
       {Sizes{30, 254, 15, 31}, Sizes{32, 256, 16, 32}, Sizes{34, 258, 17, 33},
        Sizes{4, 770, 3, 255}, Sizes{2, 100, 2, 257}, Sizes{130, 4, 65, 3}, Sizes{6, 6, 200, 5},
        Sizes{2, 16384, 1, 1}, Sizes{2, 8000, 1, 20}, Sizes{16384, 2, 2, 1}}) {
    for (const Filter filter : {Filter::kBilinear, Filter::kBicubic}) {
      const Format source = random.UpTo(Format::kBgra);
      const Dims shape = FrameShape(source, sizes.frame_height, sizes.frame_width);
      cases(MakeCase("", filtered(source, sizes.height, sizes.width, filter),
                     {random.Values(kUInt8, shape, Flavor::kBits)}));
    }
  }
  // The same where the cubic runs down the picture first.
  for (const Sizes sizes : {Sizes{258, 66, 3, 65}, Sizes{770, 34, 2, 63}, Sizes{8000, 2, 20, 1}}) {
    for (const Format source : {Format::kRgb, Format::kNv12, Format::kYuyv}) {
      const Dims shape = FrameShape(source, sizes.frame_height, sizes.frame_width);
      cases(MakeCase("", filtered(source, sizes.height, sizes.width, Filter::kBicubic),
                     {random.Values(kUInt8, shape, Flavor::kBits)}));
    }
  }
  // Equal terms, whose rounding errors do not cancel: the frame is a speck in its crop.
  for (const Dims& shape : {Dims{16384, 1}, Dims{1, 16384}}) {
    cases(MakeCase("", filtered(Format::kGray, 1, 1, Filter::kBicubic),
                   {Tensor(kUInt8, shape, {251}), Tensor(kInt32, {4}, {-1e8, -1e8, 1e8, 1e8})}));
  }
}

}  // namespace

void VideoCases(const Sink& cases) {
  const auto bytes = [](const Dims& shape, const std::vector<Real>& values) {
    return Tensor(kUInt8, shape, values);
  };
  // The colour bars' yellow, as each standard lists it.
  cases(WithAnswer("bt601", ImageOp{.source = Format::kI420, .height = 1, .width = 1},
                   {bytes({3, 2}, {162, 162, 162, 162, 44, 142})},
                   {bytes({1, 3, 1, 1}, {192, 192, 1})}));
  cases(WithAnswer("bt709",
                   ImageOp{.source = Format::kNv12,
                           .target = Format::kBgr,
                           .height = 1,
                           .width = 1,
                           .matrix = ImageOp::Matrix::kBt709},
                   {bytes({3, 2}, {168, 168, 168, 168, 44, 136})},
                   {bytes({1, 3, 1, 1}, {0, 191, 191})}));
  const Tensor ramp = bytes({1, 4}, {0, 40, 80, 200});
  const auto resize = [](int64_t height, int64_t width, Filter filter) {
    return ImageOp{Format::kGray, {}, height, width, filter, height > 1, {7}};
  };
  cases(WithAnswer("bilinear", resize(1, 8, Filter::kBilinear), {ramp},
                   {bytes({1, 1, 1, 8}, {0, 10, 30, 50, 70, 110, 170, 200})}));
  cases(WithAnswer("nearest", resize(1, 2, Filter::kNearest), {ramp},
                   {bytes({1, 1, 1, 2}, {40, 200})}));
  cases(WithAnswer("area", resize(1, 3, Filter::kArea), {ramp},
                   {bytes({1, 1, 1, 3}, {10, 60, 170})}));
  cases(WithAnswer("letterbox", resize(3, 2, Filter::kArea), {ramp},
                   {bytes({1, 1, 3, 2}, {7, 7, 20, 140, 7, 7})}));
  cases(WithAnswer("outside", resize(1, 3, Filter::kBilinear),
                   {ramp, Tensor(kFloat32, {3, 4}, {2, 0, 5, 1, 0, 0, 0, 0, kNan, 0, 3, 1})},
                   {bytes({3, 1, 1, 3}, {80, 200, 7, 7, 7, 7, 7, 7, 7})}));

  FormatCases(cases);
  WindowCases(cases);
  ConvolutionCases(cases);

  Random random("video");
  for (const Filter filter : {Filter::kBilinear, Filter::kArea}) {
    for (const auto& [shape, height, width] :
         {std::tuple(Dims{3, 16384, 3}, 2, 1030), std::tuple(Dims{3, 16384, 3}, 1, 1),
          std::tuple(Dims{16384, 2, 3}, 1, 1), std::tuple(Dims{2, 3, 3}, 1, 16384),
          std::tuple(Dims{360, 640, 3}, 200, 200)}) {
      const ImageOp op{.height = height, .width = width, .filter = filter, .dtype = kFloat32};
      cases(MakeCase("", op, {random.Values(kUInt8, shape, Flavor::kBits)}));
    }
  }
  // Every factor of shrinking up to 6 across, and rows on both sides of a vector's 16 bytes.
  for (const Format source :
       {Format::kGray, Format::kRgb, Format::kI420, Format::kNv12, Format::kYuyv, Format::kBgra}) {
    for (const int64_t across : {6, 14, 16, 18, 30, 32, 34, 96}) {
      std::vector<Op> ops;
      for (int64_t width = across / 6; width <= across + 4; width += 1 + width / 8) {
        for (const Filter filter : {Filter::kBilinear, Filter::kArea}) {
          ops.emplace_back(ImageOp{.source = source,
                                   .height = 1 + width % 5,
                                   .width = width,
                                   .filter = filter,
                                   .dtype = kFloat32});
        }
      }
      const Dims shape = FrameShape(source, Is420(source) ? 16 : 24, across);
      cases(MakeCaseOfEach("", ops, {random.Values(kUInt8, shape, Flavor::kBits)}));
    }
  }

  // The second box overlaps the first by exactly 1/3, and the third by more.
  const Tensor boxes(kFloat32, {4, 4}, {0, 0, 2, 2, 1, 0, 3, 2, 2, 2, 0, 0.5, 8, 0, 10, 2});
  cases(WithAnswer(
      "nms", NmsOp{.max_total = 3, .window = true, .y_first = true},
      {boxes, Tensor(kFloat32, {4}, {0.75, 0.5, 0.5, 0.25}), Tensor(kFloat32, {}, {0.25}),
       Tensor(kFloat32, {}, {1.0F / 3}), Tensor(kInt32, {4}, {0, 0, 2, 8})},
      {Tensor(kInt64, {3}, {0, 1, -1}), Tensor(kInt64, {}, {2}),
       Tensor(kFloat32, {3, 6},
              {0, 0.75, 0, 0, 0.25, 1, 0, 0.5, 0, 0.5, 0.25, 1, 0, 0, 0, 0, 0, 0})}));
  // As corners, the second box would lie inside the first.
  cases(
      WithAnswer("xywh", NmsOp{.max_total = 2, .boxes = BoxForm::kXywh},
                 {Tensor(kFloat32, {2, 4}, {1, 2, 9, 8, 8, 7, 2, 3}), Tensor(kFloat32, {2}, {2, 1}),
                  Tensor(kFloat32, {}, {0}), Tensor(kFloat32, {}, {0.25})},
                 {Tensor(kInt64, {2}, {0, 1}), Tensor(kInt64, {}, {2}),
                  Tensor(kFloat32, {2, 6}, {0, 2, 1, 2, 10, 10, 0, 1, 8, 7, 10, 10})}));
}

Case RandomImage(Random& random) {
  const auto side = [&](int64_t usual) { return random.Between(1, random.OneIn(8) ? 300 : usual); };
  ImageOp op{.source = random.UpTo(Format::kBgra),
             .height = random.Between(1, 12),
             .width = side(40),
             .filter = random.UpTo(Filter::kBicubic),
             .letterbox = random.OneIn(2),
             .matrix = random.UpTo(ImageOp::Matrix::kBt709),
             .channels_last = random.OneIn(2)};
  const bool yuv = Is420(op.source);
  const bool yuyv = op.source == Format::kYuyv;
  op.full_range = (yuv || yuyv) && random.OneIn(2);
  op.antialias =
      (op.filter == Filter::kBilinear || op.filter == Filter::kBicubic) && random.OneIn(2);
  op.window = random.OneIn(3);
  if (!op.letterbox && random.OneIn(2)) op.shorter_side = side(30);
  if (random.OneIn(2)) op.target = random.UpTo(Format::kGray);
  const int channels = op.target.value_or(op.source) == Format::kGray ? 1 : 3;
  op.padding = PerChannel(random, channels, 0, 255);
  if (random.OneIn(2)) {
    op.affine = {.shift = PerChannel(random, channels, -130, 3)};
    (random.OneIn(2) ? op.affine->scale : op.affine->divisor) =
        PerChannel(random, channels, 0.1, 9);
  }
  if (random.OneIn(2))
    op.dtype = random.Pick({kFloat32, kFloat32, kFloat16, kInt8, kFloat64, kUInt16});

  const int64_t height = side(12) * (yuv ? 2 : 1);
  const int64_t width = side(50) * (yuv || yuyv ? 2 : 1);
  if (random.OneIn(4)) op.frame_height = random.Between(1, height);
  const bool odd = yuv && op.frame_height == 0 && random.OneIn(6);
  if (odd) op.frame_height = height - 1;
  if (random.OneIn(4)) op.frame_width = random.Between(1, width);
  const int64_t frames = random.Pick({1, 1, 1, 2, 3, 0});
  Dims shape = FrameShape(op.source, height, width);
  if (odd) --shape[0];
  if (yuyv && random.OneIn(2)) shape = {height, 2 * width};
  if (frames != 1 || random.OneIn(2)) {
    shape = Join({frames}, shape);
    op.batch = width <= 4 || random.OneIn(2);
  }
  std::vector<Tensor> inputs = {random.Restride(random.Values(kUInt8, shape, Flavor::kBits))};
  if (const int64_t crops = random.Between(0, 3); random.OneIn(2)) {
    const Dims of_crops = random.Pick({Dims{4}, Dims{crops, 4}, Dims{frames, crops, 4}});
    inputs.push_back(RandomCrops(random, of_crops, height, width));
  } else if (height * width < 2000 && random.OneIn(4)) {
    op.height = op.width = op.shorter_side = 0;
  }
  return MakeCase("", op, inputs);
}

Case RandomCrowd(Random& random) {
  const int64_t count = random.Between(400, 1600);
  const NmsOp op{.max_total = random.Pick<int64_t>({256, 300, 1100, count}),
                 .classes = random.Pick({Classes::kSingle, Classes::kIdInput}),
                 .across_classes = random.OneIn(3)};
  const double unit = random.Pick({1.0, 1.0, 0x1p-12, 1e-25, 1e15});
  const int64_t field = random.Pick({100, 400, 3000});
  const int64_t origin = random.Pick<int64_t>({0, -field / 2, 1 << 22});
  const int64_t large_one_in = random.Pick({2, 10, 1000});
  Tensor boxes(kFloat32, {count, 4});
  for (int64_t i = 0; i < 4 * count; i += 4) {
    const int64_t most = random.OneIn(large_one_in) ? field : 12;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t start = origin + random.Between(0, field);
      boxes.Set(i + axis, start * unit);
      boxes.Set(i + axis + 2, (start + random.Between(-2, most)) * unit);
    }
  }
  if (random.OneIn(2)) random.AddSpecials(boxes, 60);
  std::vector<Tensor> inputs = {
      boxes, random.Values(kFloat32, {count}, Flavor::kModerate), Tensor(kFloat32, {}, {-kInf}),
      Tensor(kFloat32, {}, {random.Pick<Real>({0, 0, 0.125, 0.25, 0.5, -1})})};
  if (op.classes == Classes::kIdInput) {
    inputs.push_back(random.Values(kInt32, {count}, Flavor::kTies));
  }
  return MakeCase("", op, inputs);
}

Case RandomNms(Random& random) {
  const NmsOp op{.max_total = random.Pick({1, 3, 20, 20, 70}),
                 .max_per_class = random.Pick({0, 0, 1, 5}),
                 .boxes = random.UpTo(BoxForm::kXywh),
                 .classes = random.UpTo(Classes::kScoreAxis),
                 .across_classes = random.OneIn(3),
                 .window = random.OneIn(2),
                 .y_first = random.OneIn(2)};
  const Dims leading =
      random.Pick({Dims{}, Dims{}, Dims{1}, Dims{3}, Dims{2, 2}, Dims{11}, Dims{0}});
  const auto some = [&](const Dims& own) {
    return Join(Part(leading, random.Between(0, std::ssize(leading)), std::ssize(leading)), own);
  };
  const int64_t count = random.Between(0, random.OneIn(6) ? 900 : 40);
  const Dims of_scores =
      op.classes == Classes::kScoreAxis ? Dims{random.Between(1, 4), count} : Dims{count};
  Tensor scores =
      random.Values(random.Pick({kFloat32, kFloat32, kFloat16}), Join(leading, of_scores),
                    random.Pick({Flavor::kTies, Flavor::kModerate}));
  if (random.OneIn(3)) random.AddSpecials(scores, 6);
  std::vector<Tensor> inputs = {
      RandomBoxes(random, some({count, 4}), op.boxes), random.Restride(scores),
      Tensor(kFloat32, some({}), {random.Pick<Real>({-kInf, 0, 1}), -1}),
      Tensor(kFloat64, some({}), {random.Pick<Real>({0, 0.25, 0.5, 1, -1}), 0.1})};
  if (op.classes == Classes::kIdInput) {
    const Flavor flavor = random.Pick({Flavor::kTies, Flavor::kTies, Flavor::kEdges});
    inputs.push_back(
        random.Restride(random.Values(random.Pick(kIntegerTypes), some({count}), flavor)));
  }
  if (op.window) inputs.push_back(random.Restride(Tensor(kFloat32, some({4}), {1, 2, 19, 33, 0})));
  Case test = MakeCase("", op, inputs);
  if (random.OneIn(3)) test.steps[0].outputs = {random.OneIn(2) ? "indices" : "", "", "rows"};
  return test;
}

}  // namespace tensormill::reference
