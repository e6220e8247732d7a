// Softmax, along rows and across them.
#include <cmath>

#include "tests/reference/cases/random_cases.h"
#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

// Both forms, with the (count, length) matrix `lines` laid out as rows and as columns.
void AddSoftmaxes(const Sink& cases, const Tensor& lines) {
  const auto add = [&](const Tensor& x, int64_t axis) {
    cases(MakeCaseOfEach("", {SoftmaxOp{axis}, SoftmaxOp{axis, /*log=*/true}}, {x}));
  };
  add(lines, 1);
  if (lines.shape()[0] > 1) add(lines.Permute({1, 0}).Dense(), 0);
}

void AddWrittenSoftmaxes(const Sink& cases) {
  const auto add = [&](const char* id, bool log, const std::vector<Real>& x,
                       const std::vector<Real>& answer) {
    const Dims shape = {std::ssize(x)};
    Case test = Answered(MakeCase(id, SoftmaxOp{.log = log}, {Tensor(DType::kFloat32, shape, x)}),
                         {Tensor(DType::kFloat32, shape, answer)});
    test.literal_tolerance = 2e-5;
    cases(test);
  };
  add("small", false, {-1, 0, 1}, {0.09003057, 0.24472847, 0.66524096});
  add("large", false, {9999, 10000, 10001}, {0.09003057, 0.24472847, 0.66524096});
  add("masked", false, {5, -kInf, 5}, {0.5, 0, 0.5});
  add("log_masked", true, {5, -kInf, 5}, {-0.69314718, -kInf, -0.69314718});
  add("log_of_nearly_one", true, {0, -30, -1000}, {-9.3576230e-14, -30, -1000});
  add("all_masked", false, {-kInf, -kInf}, {kNan, kNan});
  add("infinite", false, {1, kInf}, {kNan, kNan});
  add("log_infinite", true, {1, kInf}, {kNan, kNan});
  add("nan", false, {1, kNan, 2}, {kNan, kNan, kNan});
}

// Each line has one kind of trouble, at a place of its own.
Tensor TroubledLines(DType type, int64_t length, Random& random) {
  Tensor x = random.Values(type, {8, length}, Flavor::kModerate);
  const auto fill = [&](int64_t line, int64_t count, Real value) {
    x.Slice(0, line, 1).Slice(1, 0, count).Assign(Tensor::Fill(type, {1, count}, value));
  };
  fill(0, length, -kInf);
  fill(1, length - 1, -kInf);
  fill(2, length, -kInf);
  fill(3, length, Lowest(type));
  int64_t line = 2;
  for (const Real value : {kNan, Highest(type), kNan, kInf, -kInf, 70.0L}) {
    x.Set(line++ * length + random.Between(0, length - 1), value);
  }
  return x;
}

}  // namespace

void SoftmaxCases(const Sink& cases) {
  using enum DType;
  AddWrittenSoftmaxes(cases);
  Random random("softmax");
  for (const DType type : kFloatTypes) {
    for (const int64_t length : LengthsFor(type)) {
      const int64_t count = length > 129 ? 2 : random.Pick({3, 15, 16, 17, 33});
      AddSoftmaxes(cases, random.Values(type, {count, length}, Flavor::kModerate));
    }
    for (const int64_t length : {2, 37, 1100}) {
      AddSoftmaxes(cases, TroubledLines(type, length, random));
    }
    // Every exponent, down through the subnormals.
    Tensor ramp(type, {2, 1500});
    for (int64_t i = 0; i < ramp.count(); ++i) ramp.Set(i, (i < 1500 ? -0.0731L : -0.511L) * i);
    AddSoftmaxes(cases, ramp);
    for (const DType result : kFloatTypes) {
      for (const int64_t axis : {0, 1, 2}) {
        const Tensor x = random.Values(type, {3, 5, 40}, Flavor::kModerate);
        cases(MakeCase("", SoftmaxOp{axis, random.OneIn(2), result}, {x}));
      }
    }
  }
  // Around the longest lines that are kept in registers, and in the cache.
  for (const int64_t length : {24'576, 24'577, 65'536, 65'537}) {
    AddSoftmaxes(cases, random.Values(kFloat32, {1, length}, Flavor::kModerate));
  }
  AddSoftmaxes(cases, random.Values(kFloat16, {1, 70'001}, Flavor::kModerate).Flip(1));
  AddSoftmaxes(cases, random.Values(kFloat64, {1, 33'000}, Flavor::kModerate));
  AddSoftmaxes(cases, TroubledLines(kFloat32, 4500, random));
  // A running float32 total would stop growing.
  Tensor level(kFloat32, {kLong}, {-0.1});
  level.Set(kLong - 1, 0);
  cases(MakeCase("", SoftmaxOp{}, {level}));

  const Tensor image = random.Values(kFloat32, {2, 21, 23, 47}, Flavor::kModerate);
  cases(MakeCase("channels", SoftmaxOp{1}, {image}));
  cases(MakeCase("channels_last", SoftmaxOp{1}, {image.Permute({0, 3, 1, 2})}));
  cases(MakeCase("pairs", SoftmaxOp{}, {random.Values(kFloat32, {9001, 2}, Flavor::kModerate)}));
}

Case RandomSoftmax(Random& random) {
  const int rank = random.Rank(1);
  SoftmaxOp op = {random.Spell(random.Between(0, rank - 1), rank), random.OneIn(2)};
  if (random.OneIn(4)) op.dtype = random.Pick(kFloatTypes);
  const DType type = random.OneIn(2) ? DType::kFloat32 : random.Pick(kFloatTypes);
  const Flavor flavor = random.Pick(
      {Flavor::kTies, Flavor::kModerate, Flavor::kModerate, Flavor::kPositive, Flavor::kBits});
  Tensor x = random.Values(type, random.Shape(rank, random.Budget()), flavor);
  if (random.OneIn(4)) random.AddSpecials(x, 3);
  return MakeCase("", op, {random.AnyView(x)});
}

}  // namespace tensormill::reference
