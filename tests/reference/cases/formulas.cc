// Unary, Where, Resize, and the powers and logical ops of Map.
#include <cmath>

#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

Tensor EdgesOf(DType type) { return {type, {std::ssize(EdgeValues(type))}, EdgeValues(type)}; }

Tensor AnyElements(Random& random, DType type, const Dims& shape) {
  const Flavor flavor =
      random.Pick({Flavor::kTies, Flavor::kModerate, Flavor::kBits, Flavor::kEdges});
  return random.AnyView(random.Values(type, shape, flavor));
}

Dims ShapeThatBroadcastsTo(Random& random, const Dims& shape) {
  if (random.OneIn(2)) return shape;
  Dims own = Part(shape, random.Between(0, std::ssize(shape)), std::ssize(shape));
  for (int64_t& size : own) size = random.OneIn(3) ? 1 : size;
  return own;
}

Tensor Spread(Random& random, DType type, double low, double high) {
  Tensor numbers(type, {3001});
  for (int64_t i = 0; i < numbers.count(); ++i) numbers.Set(i, random.Uniform(low, high));
  return numbers;
}

void FunctionCases(const Sink& cases, Random& random) {
  for (const DType type : kAllTypes) {
    std::vector<Op> ops;
    for (int number = 0; number <= static_cast<int>(UnaryKind::kNot); ++number) {
      const auto kind = static_cast<UnaryKind>(number);
      if (kind != UnaryKind::kNeg || type != DType::kBool) ops.emplace_back(UnaryOp{kind});
    }
    cases(MakeCaseOfEach("", ops, {EdgesOf(type)}));
    if (!IsFloat(type) || ElementBytes(type) == 2) continue;
    // Near zero, where a function bends, and where exp leaves each type's range.
    for (const double reach : {1e-3, 0.7, 4.0, 30.0, 110.0, 760.0}) {
      cases(MakeCaseOfEach("", ops, {Spread(random, type, -reach, reach)}));
    }
    cases(MakeCaseOfEach("", ops, {Spread(random, type, 0.6, 1.5)}));
    cases(MakeCaseOfEach("", ops, {random.Values(type, {3001}, Flavor::kBits)}));
  }
}

void PowerAndLogicCases(const Sink& cases, Random& random) {
  const std::vector<Op> ops = {MapOp{MapKind::kPow}, MapOp{MapKind::kAnd}, MapOp{MapKind::kOr},
                               MapOp{MapKind::kXor}};
  for (const DType type : kAllTypes) {
    const Tensor edges = EdgesOf(type);
    cases(MakeCaseOfEach("", ops, {edges.Reshape({edges.count(), 1}), edges}));
    cases(MakeCaseOfEach("", ops, {Spread(random, type, -9, 99), Spread(random, type, -6, 20)}));
    cases(MakeCaseOfEach("", ops, {Spread(random, type, -9, 99), Tensor(DType::kUInt8, {}, {2})}));
  }
  Case exact = MakeCase(
      "whole_powers", MapOp{MapKind::kPow, DType::kInt32},
      {Tensor(DType::kFloat32, {4}, {2, 3, -5, 10}), Tensor(DType::kFloat32, {4}, {5, 6, 3, 7})});
  exact.literal = {Tensor(DType::kInt32, {4}, {32, 729, -125, 10'000'000})};
  cases(exact);
}

// Each kind of Map between a value that is never stored and one number.
void NumberCases(const Sink& cases) {
  for (const MapKind kind :
       {MapKind::kAdd, MapKind::kSubtract, MapKind::kMultiply, MapKind::kDivide,
        MapKind::kAbsDifference, MapKind::kMin, MapKind::kMax, MapKind::kLess, MapKind::kLessEqual,
        MapKind::kGreater, MapKind::kGreaterEqual, MapKind::kEqual, MapKind::kNotEqual}) {
    Case test = {.inputs = {EdgesOf(DType::kFloat32), Tensor(DType::kFloat32, {}, {1})}};
    test.steps = {{.op = UnaryOp{UnaryKind::kFloor}, .inputs = {InputName(0)}, .outputs = {"x"}},
                  {.op = MapOp{kind}, .inputs = {"x", InputName(1)}}};
    cases(test);
  }
}

// A GPU takes four bytes at once, so each must come out right beside any neighbour.
void ByteCases(const Sink& cases, Random& random) {
  const auto bytes = [&] { return random.Values(DType::kUInt8, {20'011}, Flavor::kBits); };
  cases(MakeCaseOfEach("", {MapOp{MapKind::kAdd}, MapOp{MapKind::kSubtract}}, {bytes(), bytes()}));
  cases(MakeCase("", WhereOp{},
                 {random.Values(DType::kBool, {20'011}, Flavor::kBits), bytes(), bytes()}));
}

// Rows that start and end between a GPU's packs, beside rows that must not spill into them.
void RaggedSumCases(const Sink& cases, Random& random) {
  for (const DType type : {DType::kFloat32, DType::kFloat16}) {
    for (const Dims& shape : {Dims{301, 33}, {37, 259}, {3, 8191}, {3, 20'483}, {520, 64}}) {
      Tensor x = random.Values(type, shape, Flavor::kTies);
      x.Set(shape[1], kNan);
      x.Set(2 * shape[1] - 1, kNan);
      for (const int axis : {0, 1}) {
        Case test =
            MakeCase("", MapOp{MapKind::kSubtract}, {x, random.Values(type, shape, Flavor::kTies)});
        test.steps.push_back(
            {ReduceOp{.kind = ReduceKind::kL1, .axes = {axis}, .dtype = DType::kFloat32}});
        cases(test);
      }
    }
  }
}

// The longest sides, whose centres fall on a tie or as near to one as any can.
void NearestCases(const Sink& cases, Random& random) {
  for (const bool align_corners : {false, true}) {
    for (const auto& [from, to] : std::initializer_list<std::pair<int64_t, int64_t>>{{65536, 65535},
                                                                                     {65535, 65536},
                                                                                     {65534, 32767},
                                                                                     {32768, 65535},
                                                                                     {65536, 1},
                                                                                     {3, 2049}}) {
      cases(MakeCase("", ResizeOp{3, to, ResizeOp::Filter::kNearest, align_corners},
                     {random.Values(DType::kInt16, {2, from}, Flavor::kModerate)}));
      cases(MakeCase("", ResizeOp{to, 2, ResizeOp::Filter::kNearest, align_corners},
                     {random.Values(DType::kFloat32, {from, 1}, Flavor::kModerate)}));
    }
  }
}

void ResizeCases(const Sink& cases, Random& random) {
  const Tensor ramp(DType::kFloat32, {1, 2}, {0, 12});
  Case halves = MakeCase("centres_at_halves", ResizeOp{1, 4}, {ramp});
  halves.literal = {Tensor(DType::kFloat32, {1, 4}, {0, 3, 9, 12})};
  cases(halves);
  Case corners = MakeCase("aligned_corners", ResizeOp{1, 5, {}, true}, {ramp});
  corners.literal = {Tensor(DType::kFloat32, {1, 5}, {0, 3, 6, 9, 12})};
  cases(corners);
  Case masked =
      MakeCase("masked_logits", ResizeOp{1, 4}, {Tensor(DType::kFloat32, {1, 2}, {1, -kInf})});
  masked.literal = {Tensor(DType::kFloat32, {1, 4}, {1, -kInf, -kInf, -kInf})};
  cases(masked);
  // Around the width of a piece, and past the planes that the CPU remembers.
  for (const int64_t width : {1023, 1024, 1025, 4500}) {
    cases(MakeCase("", ResizeOp{5, width},
                   {random.Values(DType::kFloat32, {2, 3, 131}, Flavor::kModerate)}));
  }
  Case search = MakeCase("", ResizeOp{9, 70},
                         {random.Values(DType::kFloat32, {2, 100, 3, 11}, Flavor::kTies)});
  search.steps.push_back({IndexReduceOp{.axes = {1}}});
  cases(search);
  // Outputs enough for a thread of a GPU to take several whole.
  for (const Op& fold : {Op(IndexReduceOp{.axes = {1}}), Op(ReduceOp{ReduceKind::kMax, {1}})}) {
    Case wide = MakeCase("", ResizeOp{43, 50},
                         {random.Values(DType::kFloat32, {2, 5, 9, 60}, Flavor::kModerate)});
    wide.steps.push_back({fold});
    cases(wide);
    wide.steps.insert(wide.steps.begin() + 1, {UnaryOp{UnaryKind::kRelu}});
    cases(wide);
  }
  // Planes enough for it to take several, with one left over, whose rows grow or shrink.
  for (const int64_t height : {13, 50, 150}) {
    cases(MakeCase("", ResizeOp{70, 130},
                   {random.Values(DType::kFloat32, {23, height, 9}, Flavor::kModerate)}));
  }
}

}  // namespace

void FormulaCases(const Sink& cases) {
  Random random("formulas");
  FunctionCases(cases, random);
  PowerAndLogicCases(cases, random);
  NumberCases(cases);
  ResizeCases(cases, random);
  NearestCases(cases, random);
  ByteCases(cases, random);
  RaggedSumCases(cases, random);
}

Case RandomUnary(Random& random) {
  UnaryOp op = {random.UpTo(UnaryKind::kNot)};
  const DType type = random.Type();
  if (type == DType::kBool && op.kind == UnaryKind::kNeg) op.kind = UnaryKind::kNot;
  if (random.OneIn(3)) op.dtype = random.Type();
  // Whether a result near zero is true is not fixed.
  if (op.dtype == DType::kBool && op.kind >= UnaryKind::kExp && op.kind <= UnaryKind::kTanh)
    op.dtype.reset();
  const int64_t budget = std::min<int64_t>(random.Budget(), 40'000);
  return MakeCase("", op, {AnyElements(random, type, random.Shape(random.Rank(), budget))});
}

Case RandomWhere(Random& random) {
  const Dims shape = random.Shape(random.Rank(), random.Budget());
  const DType a = random.Type();
  DType b = random.Type();
  if (random.OneIn(2) || !CommonType(a, b)) b = a;
  WhereOp op;
  if (random.OneIn(4)) op.dtype = random.Type();
  std::vector<Tensor> inputs;
  for (const DType type : {random.OneIn(4) ? random.Type() : DType::kBool, a, b}) {
    inputs.push_back(AnyElements(random, type, ShapeThatBroadcastsTo(random, shape)));
  }
  return MakeCase("", op, inputs);
}

Case RandomResize(Random& random) {
  const auto side = [&] { return random.Between(1, random.Pick({3, 20, 70})); };
  ResizeOp op = {side(), side(),
                 random.OneIn(4) ? ResizeOp::Filter::kNearest : ResizeOp::Filter::kBilinear,
                 random.OneIn(3)};
  if (random.OneIn(4)) op.dtype = random.Type();
  const Dims shape =
      Join(random.Shape(static_cast<int>(random.Between(0, 3)), 20), {side(), side()});
  return MakeCase("", op, {AnyElements(random, random.Type(), shape)});
}

}  // namespace tensormill::reference
