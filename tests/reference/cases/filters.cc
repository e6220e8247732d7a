// Blur and Morphology.
#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"
#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

constexpr auto kBoxBlur = BlurOp::Kind::kBox;
constexpr auto kGaussianBlur = BlurOp::Kind::kGaussian;
constexpr auto kDilation = MorphologyOp::Kind::kDilate;
constexpr auto kErosion = MorphologyOp::Kind::kErode;

void WrittenOutFilterCases(const Sink& cases) {
  using enum DType;
  const auto row = [](DType type, const std::vector<Real>& values) {
    return Tensor(type, {1, std::ssize(values)}, values);
  };
  const auto add = [&](const Op& op, const Tensor& x, const Tensor& answer) {
    cases(Answered(MakeCase("", op, {x}), {answer}));
  };
  add(BlurOp{kGaussianBlur, 3, 3}, row(kUInt8, {0, 1, 0, 8}), row(kUInt8, {1, 1, 2, 4}));
  add(BlurOp{kBoxBlur, 1, 2}, row(kFloat32, {0, 2, 6}), row(kFloat32, {1, 1, 4}));
  add(BlurOp{kBoxBlur, 1, 2}, row(kBool, {0, 1, 1}), row(kFloat32, {0.5, 0.5, 1}));
  add(BlurOp{kGaussianBlur, 1, 3, 1e-3}, row(kFloat32, {kInf, 0}), row(kFloat32, {kInf, kInf}));
  add(MorphologyOp{kDilation, 1, 2}, row(kInt8, {-9, -1, -5, -7}), row(kInt8, {-9, -1, -1, -5}));
  add(MorphologyOp{kErosion, 3, 3}, row(kFloat32, {4, 3, 5, 6, kNan}),
      row(kFloat32, {3, 3, 3, kNan, kNan}));
}

// Each window with a blur and a morphology.
Case FilterCase(const Tensor& x, int64_t height, int64_t width, bool channels_last = false) {
  const bool odd = height % 2 != 0 && width % 2 != 0;
  return MakeCaseOfEach(
      "",
      {BlurOp{odd ? kGaussianBlur : kBoxBlur, height, width, 0, channels_last},
       MorphologyOp{x.count() % 2 == 0 ? kDilation : kErosion, height, width, channels_last}},
      {x});
}

Tensor RandomPictures(Random& random, DType type, bool channels_last, Flavor flavor) {
  Dims shape = random.Shape(random.OneIn(3) ? static_cast<int>(random.Between(1, 5)) : 0, 4);
  shape.push_back(random.Between(random.OneIn(20) ? 0 : 1, 12));
  shape.push_back(random.Between(1, channels_last || random.OneIn(2) ? 12 : 80));
  if (channels_last) shape.push_back(random.Between(1, 5));
  Tensor x = random.Values(type, shape, flavor);
  if (IsFloat(type) && random.OneIn(4)) random.AddSpecials(x, 2);
  return random.AnyView(x);
}

int64_t RandomSide(Random& random) { return random.Between(1, random.OneIn(8) ? 30 : 6); }

}  // namespace

void FilterCases(const Sink& cases) {
  using enum DType;
  WrittenOutFilterCases(cases);
  Random random("filters");
  const auto noise = [&](DType type, const Dims& shape) {
    return random.Values(type, shape, Flavor::kModerate);
  };
  for (const DType type : {kUInt8, kFloat32}) {
    // Around vectors, their groups, a GPU's tiles and the CPU's pieces of a row.
    for (const int64_t edge : {8, 16, 32, 64, 128, 256, 508, 4096}) {
      for (const int64_t width : {edge - 1, edge, edge + 1}) {
        cases(FilterCase(noise(type, {2, width}), 3, 5));
      }
    }
    for (const int64_t height : {7, 8, 9, 12, 19, 20}) {
      cases(FilterCase(noise(type, {2, height, 20}), 5, 5));
    }
    // Around the widest margins that one pass takes.
    for (const int64_t width : {256, 257, 258}) cases(FilterCase(noise(type, {2, 300}), 2, width));
    for (const int64_t channels : {1023, 1024, 1025}) {
      cases(FilterCase(noise(type, {2, 5, channels}), 2, 4, true));
    }
    cases(FilterCase(noise(type, {3, 1400, 3}), 2, 4, true));
  }
  cases(FilterCase(noise(kFloat32, {40, 2}), 4095, 1));
  cases(FilterCase(noise(kUInt8, {2, 40}), 1, 4095));
  cases(FilterCase(noise(kInt64, {2, 3, 2100}), 2, 2, true));
  cases(FilterCase(noise(kUInt8, {3, 200, 330}), 3, 3));
  cases(MakeCase("", MorphologyOp{kErosion, 2, 2, true}, {noise(kBool, {2, 3, 2100})}));
  // Every divisor of whole sums, with the brightest window there is among them.
  for (int64_t width = 1; width <= 257; ++width) {
    Tensor x = noise(kUInt8, {3, 33});
    x.Slice(0, 0, 1).Assign(Tensor::Fill(kUInt8, {1, 33}, 255));
    cases(MakeCase("", BlurOp{kBoxBlur, 1, width}, {x}));
  }
}

Case RandomBlur(Random& random) {
  BlurOp op{random.UpTo(kGaussianBlur), RandomSide(random), RandomSide(random)};
  if (op.kind == kGaussianBlur) {
    op.height |= 1;
    op.width |= 1;
    if (random.OneIn(2)) op.sigma = random.Uniform(0.05, 1.5);
    if (op.sigma > 0 && random.OneIn(3)) op.height = op.width = 0;
  }
  op.channels_last = random.OneIn(3);
  if (const DType type = random.Type(); type != DType::kBool && random.OneIn(3)) op.dtype = type;
  const DType type = random.OneIn(3) ? DType::kUInt8 : random.Type();
  return MakeCase("", op, {RandomPictures(random, type, op.channels_last, Flavor::kModerate)});
}

Case RandomMorphology(Random& random) {
  const MorphologyOp op{random.UpTo(kErosion), RandomSide(random), RandomSide(random),
                        random.OneIn(3)};
  const DType type = random.Type();
  const Flavor flavor = random.Pick({Flavor::kModerate, Flavor::kBits, Flavor::kEdges});
  return MakeCase("", op, {RandomPictures(random, type, op.channels_last, flavor)});
}

}  // namespace tensormill::reference
