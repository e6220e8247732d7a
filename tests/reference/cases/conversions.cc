// Sweeps of what Reorder and Map do to values.
#include <cmath>

#include "tests/reference/cases/sweep.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using enum DType;

Tensor EveryPattern(DType type) {
  Tensor all(type, {int64_t{1} << 8 * ElementBytes(type)});
  for (int64_t i = 0, n = all.count(); i < n; ++i) all.SetBits(i, i);
  return all;
}

// Numbers of type `from` that lie halfway between two of `to`, and their neighbours on both sides.
// Those round the wrong way if they are first rounded to a type in between.
Tensor Midpoints(DType from, DType to, Random& random) {
  constexpr int64_t kCount = 700;
  Tensor points(from, {kCount, 3});
  for (int64_t i = 0; i < kCount; ++i) {
    const Real size = std::ldexp(random.Uniform(1, 2), random.Between(0, Precision(from) - 1));
    const uint64_t below =
        IsFloat(from) ? random.Next() % Encode(to, Highest(to)) : Encode(to, size);
    const Real middle = (Decode(to, below) + Decode(to, below + 1)) / 2;
    const uint64_t bits = Encode(from, Lowest(from) < 0 && random.OneIn(2) ? -middle : middle);
    for (int64_t side = 0; side < 3; ++side) points.SetBits(3 * i + side, bits + side - 1);
  }
  return points;
}

// Per channel, zero points at both ends of the type and beside them.
void AddQuantization(const Sink& cases, DType real, DType quantized) {
  const Real top = Highest(quantized);
  const Real bottom = Lowest(quantized);
  const Tensor zero_points(quantized, {5}, {0, 7, bottom, top, bottom + 1});
  const Tensor scales(real, {5}, {2, 2, 0.5, 2, 0.3});
  std::vector<Real> values = EdgeValues(real);
  for (int i = -520; i <= 520; i += i > -20 && i < 20 ? 1 : 5) values.push_back(i);
  const Tensor x(real, {5, std::ssize(values)}, values);
  const Tensor q = Edges(quantized, 67);

  const auto add = [&](ReorderOp op, const Tensor& lines) {
    cases(MakeCase("", op, {lines, scales.Slice(0, 1, 1), zero_points.Slice(0, 1, 1)}));
    op.channel_axis = 0;
    cases(MakeCase("", op, {lines, scales, zero_points}));
    op.channel_axis = 1;
    cases(MakeCase("", op, {lines.Permute({1, 0}).Dense(), scales, zero_points}));
  };
  if (ElementBytes(quantized) <= 4) add({.arithmetic = ReorderOp::Quantize{}}, x);
  add({.arithmetic = ReorderOp::Dequantize{}}, q.Broadcast({5, q.count()}).Dense());
}

}  // namespace

void CastCases(const Sink& cases) {
  Random random("casts");
  for (const DType from : kAllTypes) {
    std::vector<Op> ops;
    for (const DType to : kAllTypes) {
      ops.emplace_back(ReorderOp{.dtype = to});
      if (IsInteger(to)) ops.emplace_back(ReorderOp{.dtype = to, .cast = {true, true}});
      if (IsFloat(to) && Precision(to) < Precision(from)) {
        cases(MakeCase("", ReorderOp{.dtype = to}, {Midpoints(from, to, random)}));
      }
    }
    const Tensor edges = Edges(from, 331);
    cases(MakeCaseOfEach("", ops, {edges}));
    cases(MakeCaseOfEach("", ops, {edges.Slice(0, 0, 110, 3)}));
    if (ElementBytes(from) == 1) cases(MakeCaseOfEach("", ops, {EveryPattern(from)}));
    if (ElementBytes(from) == 2 && IsFloat(from)) {
      cases(MakeCase("", ReorderOp{.dtype = kFloat32}, {EveryPattern(from)}));
    }
  }
  for (const DType to : {kUInt8, kFloat16, kFloat32}) {
    for (const int64_t length : LengthsFor(to)) {
      const DType from = to == kFloat32 ? kUInt8 : kFloat32;
      cases(
          MakeCase("", ReorderOp{.dtype = to}, {random.Values(from, {length}, Flavor::kPositive)}));
    }
  }

  // Dividing is not multiplying by the inverse, and a product is rounded before it is added to.
  using Affine = ReorderOp::Affine;
  for (const DType to : kFloatTypes) {
    const std::vector<Op> ops = {
        ReorderOp{.arithmetic = Affine{.divisor = {255}}, .dtype = to},
        ReorderOp{.arithmetic = Affine{.scale = {1 / 255.0}}, .dtype = to},
        ReorderOp{.arithmetic = Affine{.scale = {1 / 255.0}, .shift = {-0.485}}, .dtype = to},
        ReorderOp{.arithmetic = Affine{.divisor = {0.229}, .shift = {-2.1}}, .dtype = to}};
    cases(MakeCaseOfEach("", ops, {EveryPattern(kUInt8)}));
    cases(MakeCaseOfEach("", ops, {Edges(to, 331)}));
  }
}

void QuantizeCases(const Sink& cases) {
  for (const DType quantized : kIntegerTypes) {
    for (const DType real : kFloatTypes) AddQuantization(cases, real, quantized);
  }
  // A zero point together with a change of layout, on shapes that fill no tile.
  Random random("quantize");
  using Layout = ReorderOp::Layout;
  for (const DType type : {kUInt8, kInt8}) {
    for (const Layout target : {Layout::kNhwc, Layout::kNchw8c, Layout::kNchw16c}) {
      for (const Dims& shape : {Dims{1, 3, 17, 5}, Dims{2, 19, 9, 33}}) {
        const Tensor scale(kFloat32, {}, {0.37});
        const Tensor zero_point(type, {}, {9});
        ReorderOp op = {.arrange = ReorderOp::LayoutChange{Layout::kNchw, target},
                        .arithmetic = ReorderOp::Dequantize{}};
        cases(MakeCase("", op, {random.Values(type, shape, Flavor::kBits), scale, zero_point}));
        op.arithmetic = ReorderOp::Quantize{};
        cases(MakeCase("", op,
                       {random.Values(kFloat32, shape, Flavor::kPositive), scale, zero_point}));
      }
    }
  }
  // Scales that make quotients infinite or NaN.
  cases(MakeCase("", ReorderOp{.arithmetic = ReorderOp::Quantize{}, .channel_axis = 0},
                 {Tensor(kFloat32, {4, 70}, {0, 1, -1, kInf, kNan}),
                  Tensor(kFloat32, {4}, {0, kInf, kNan, 1e-45}), Tensor(kInt8, {}, {-3})}));
  cases(MakeCase("", ReorderOp{.arithmetic = ReorderOp::Affine{.divisor = {0}}},
                 {Tensor(kFloat32, {70}, {0, 1, -1, kInf, kNan})}));
}

// Every edge value against every other, and every pair of types.
void MapCases(const Sink& cases) {
  Random random("maps");
  std::vector<Op> ops;
  for (int kind = 0; kind <= static_cast<int>(MapKind::kGreaterEqual); ++kind) {
    ops.emplace_back(MapOp{static_cast<MapKind>(kind)});
  }
  for (const DType type : kAllTypes) {
    const Tensor edges = Edges(type);
    const int64_t n = edges.count();
    cases(MakeCaseOfEach("", ops, {edges.Reshape({n, 1}), edges}));
    for (const DType other : kAllTypes) {
      if (!CommonType(type, other)) continue;
      const MapOp converting = {random.UpTo(MapKind::kMax), random.Pick(kAllTypes)};
      cases(MakeCaseOfEach("", type == other ? ops : std::vector<Op>{random.Pick(ops), converting},
                           {random.Values(type, {523}, Flavor::kEdges),
                            random.Values(other, {523}, Flavor::kEdges)}));
    }
    if (!IsTuned(type)) continue;
    std::vector<int64_t> lengths = LengthsFor(type);
    lengths.push_back(kLong);
    for (const int64_t length : lengths) {
      cases(MakeCase("", random.Pick(ops),
                     {random.Values(type, {length}, Flavor::kBits),
                      random.Values(type, {random.OneIn(3) ? 1 : length}, Flavor::kBits)}));
    }
  }
}

}  // namespace tensormill::reference
