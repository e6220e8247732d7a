// Sweeps of the reductions that add or multiply.
#include <cmath>
#include <cstring>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;
using enum ReduceKind;

void AddInEachLayout(const Sink& cases, const std::vector<Op>& ops, const Tensor& lines) {
  ForEachLayout(lines,
                [&](const Tensor& x, const Dims& axes) { cases(MakeCaseAlong(axes, ops, x)); });
}

struct Haystack {
  Real usual;
  Real odd_one;
};

Tensor LinesOf(DType type, int64_t length, const std::vector<Haystack>& lines, Random& random) {
  Tensor x(type, {std::ssize(lines), length});
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    Tensor line = x.Slice(0, i, 1);
    line.Assign(Tensor::Fill(type, {1, length}, lines[i].usual));
    line.Set(random.Pick({int64_t{0}, length - 1, random.Between(0, length - 1)}),
             lines[i].odd_one);
  }
  return x;
}

}  // namespace

// Small whole numbers add up exactly, so one element that is lost or counted twice shows.
void ExactSumCases(const Sink& cases) {
  Random random("exact sums");
  for (const DType type : kAllTypes) {
    const DType wide = IsFloat(type) ? kFloat32 : type == kUInt64 ? kUInt64 : kInt64;
    const ReduceOp sum = {.kind = kSum, .dtype = wide};
    const ReduceOp mean = {.kind = kMean, .dtype = kFloat32};
    for (const int64_t length : LengthsFor(type)) {
      const int64_t count = length > 300 ? 3 : random.Pick({2, 3, 4, 15, 16, 17, 33, 65});
      const ReduceOp other = {random.Pick({kSum, kMean, kL1, kL2, kSumSquare})};
      AddInEachLayout(cases, {sum, mean, other},
                      random.Values(type, {count, length}, Flavor::kTies));
    }
    AddInEachLayout(cases, {sum}, random.Values(type, {1, kLong}, Flavor::kTies));
    if (!IsTuned(type)) continue;
    for (const Dims& shape : {Dims{3, 100'003}, Dims{20'011, 15}, Dims{517, 600}}) {
      AddInEachLayout(cases, {sum}, random.Values(type, shape, Flavor::kTies));
    }
  }
}

// A running total stops growing once its last bit outweighs a term.
void LongSumCases(const Sink& cases) {
  for (const DType type : {kFloat16, kBFloat16}) {
    for (const int64_t length : {300, 4096, 30'000}) {
      AddInEachLayout(cases, {ReduceOp{kSum}, ReduceOp{kMean}, ReduceOp{kL2}},
                      Tensor(type, {3, length}, {1}));
    }
  }
  for (const ReduceKind kind : {kSum, kMean, kL1, kL2, kSumSquare, kLogSum}) {
    AddInEachLayout(cases, {ReduceOp{kind}},
                    Tensor(kFloat32, {kind == kSum ? 2 : 1, 300'000}, {0.1}));
  }
  Tensor logits(kFloat32, {2, 100'000}, {-0.1});
  logits.Set(0, 0);
  AddInEachLayout(cases, {ReduceOp{kLogSumExp}}, logits);
  // Wide columns, a view with gaps, and a zero stride.
  const Tensor tenths(kFloat32, {20'000, 40}, {0.1});
  cases(MakeCase("", ReduceOp{kSum, {0}}, {tenths}));
  cases(MakeCase("", ReduceOp{kSum}, {tenths.Slice(1, 0, 3)}));
  cases(MakeCase("", ReduceOp{kSum}, {tenths.Slice(1, 0, 13, 3)}));
  cases(MakeCase("", ReduceOp{kSum}, {Tensor::Fill(kFloat32, {kLong}, 0.1)}));
}

// Results that fit, from terms whose squares, exponentials or partial sums do not.
void FloatRangeCases(const Sink& cases) {
  Random random("float ranges");
  for (const DType type : kFloatTypes) {
    const Real large = Highest(type) / 512;
    const Real subnormal = Decode(type, 1);
    const Real small = subnormal * std::ldexp(1.0L, Precision(type) + 2);
    for (const int64_t length : {1, 2, 17, 64, 257, 4098, 20'001}) {
      if (length > 5000 && type != kFloat32) continue;
      const auto add = [&](const std::vector<Op>& ops, const std::vector<Haystack>& lines) {
        AddInEachLayout(cases, ops, LinesOf(type, length, lines, random));
      };
      add({ReduceOp{kL2}}, {{large, -large},
                            {1, large},
                            {small, -small},
                            {0, small},
                            {small, large},
                            {0, 0},
                            {subnormal, 0},
                            {0, Highest(type)},
                            {1, -kInf},
                            {kInf, kNan}});
      add({ReduceOp{kLogSumExp}, ReduceOp{.kind = kLogSumExp, .skip_nan = true}}, {{-kInf, -kInf},
                                                                                   {-kInf, 3},
                                                                                   {3, -kInf},
                                                                                   {1, kInf},
                                                                                   {kInf, kInf},
                                                                                   {-kInf, kInf},
                                                                                   {1000, 1001},
                                                                                   {-1000, -1001},
                                                                                   {-large, large},
                                                                                   {kInf, kNan},
                                                                                   {-kInf, kNan},
                                                                                   {kNan, kNan}});
      add({ReduceOp{kSum}, ReduceOp{kMean}, ReduceOp{.kind = kMean, .skip_nan = true}},
          {{subnormal, 0},
           {0, Highest(type)},
           {kInf, -kInf},
           {1, -kInf},
           {2, kNan},
           {kNan, 5},
           {kNan, kNan}});
      add({ReduceOp{kProd}, ReduceOp{.kind = kProd, .skip_nan = true}},
          {{1, subnormal}, {-1, Highest(type)}, {-1, kInf}, {1, 0}, {0, kNan}, {kNan, kNan}});
    }
  }
  // In float16, any run of two overflows. These add up exactly in float32.
  for (const int64_t length : {4, 64, 1028}) {
    Tensor lines(kFloat16, {5, length}, {49152});
    lines.Slice(1, length / 2, length / 2).Assign(Tensor::Fill(kFloat16, {5, length / 2}, -49152));
    ForEachLayout(lines, [&](const Tensor& x, const Dims& axes) {
      cases(Answered(MakeCase("", ReduceOp{kSum, axes}, {x}), {Tensor(kFloat16, {5})}));
    });
    AddInEachLayout(cases, {ReduceOp{kMean}}, Tensor(kFloat16, {2, length}, {65504}));
  }
}

// Integers whose low bits a float would lose, and whose sums outgrow a narrow accumulator.
void IntegerRangeCases(const Sink& cases) {
  Random random("integer ranges");
  for (const DType type : kIntegerTypes) {
    const Real top = Highest(type);
    const Real root = std::floor(std::sqrt(top));
    const DType wide = IsSigned(type) ? kInt64 : kUInt64;
    const auto narrow = [type](ReduceKind kind) { return ReduceOp{.kind = kind, .dtype = type}; };
    for (const int64_t length : {2, 9, 64, 300, 4097}) {
      AddInEachLayout(
          cases,
          {narrow(kSum), narrow(kMean), narrow(kProd), narrow(kL1), narrow(kL2), ReduceOp{kL2},
           ReduceOp{kProd}, ReduceOp{kSum}, ReduceOp{.kind = kL2, .dtype = wide},
           ReduceOp{.kind = kSumSquare, .dtype = wide}, ReduceOp{kMean}},
          LinesOf(type, length,
                  {{top, top},
                   {top, top - 1},
                   {Lowest(type), Lowest(type)},
                   {Lowest(type), top},
                   {2, 0x1p24L + 1},
                   {1, 0x1p53L + 1},
                   {0, top - 1},
                   {root, root + 1},
                   {-3, -4}},
                  random));
    }
    if (ElementBytes(type) > 2) continue;
    // Past 2^32 in a sum of 16-bit numbers, and in a sum of squares of 8-bit ones.
    AddInEachLayout(cases,
                    {ReduceOp{.kind = ElementBytes(type) == 1 ? kSumSquare : kMean, .dtype = wide}},
                    Tensor(type, {2, 70'001}, {top}));
  }
  // A white 4K frame passes 2^32.
  constexpr int64_t kPixels = 3840 * 2160 * 3;
  const Tensor white(kUInt8, {kPixels});
  std::memset(white.memory().data(), 255, kPixels);
  Case test = Answered(MakeCase("", ReduceOp{.kind = kSum, .dtype = kInt64}, {white}),
                       {Tensor(kInt64, {}, {255.0L * kPixels})});
  test.literal_only = true;
  cases(test);
}

// Reducing no elements, keeping none, and reducing each alone.
void EmptyCases(const Sink& cases) {
  Random random("empty");
  for (const DType type : kAllTypes) {
    std::vector<Op> ops;
    std::vector<Op> alone;
    for (int kind = 0; kind <= static_cast<int>(kAll); ++kind) {
      ReduceOp op = {static_cast<ReduceKind>(kind)};
      if (!IsFloat(type) && (op.kind == kLogSum || op.kind == kLogSumExp)) continue;
      alone.emplace_back(ReduceOp{.kind = op.kind, .noop_with_empty_axes = true});
      if (op.kind == kMean) op.dtype = kFloat32;
      ops.emplace_back(op);
    }
    ops.emplace_back(ReduceOp{.kind = kMax, .skip_nan = true, .dtype = kFloat64});
    ops.emplace_back(IndexReduceOp{IndexReduceKind::kLastMatch});
    cases(MakeCaseAlong({1}, ops, Tensor(type, {67, 0})));
    cases(MakeCaseAlong({1}, ops, Tensor(type, {0, 5})));
    cases(MakeCaseAlong({}, ops, Tensor(type, {2, 0, 3})));
    cases(MakeCaseAlong({}, ops, Tensor(type, {}, {3})));
    cases(MakeCaseOfEach("", alone, {random.Values(type, {3, 67}, Flavor::kTies)}));
  }
}

}  // namespace tensormill::reference
