// Sweeps of where Reorder puts elements.
#include <limits>
#include <optional>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;
using Layout = ReorderOp::Layout;

// One of each width.
constexpr std::array kWidths = {kUInt8, kFloat16, kFloat32, kInt64};

ReorderOp Permuting(const Dims& axes) { return {.arrange = ReorderOp::Permute{axes}}; }

Dims ShapeIn(Layout layout, int64_t n, int64_t c, int64_t h, int64_t w) {
  switch (layout) {
    case Layout::kNchw:
      return {n, c, h, w};
    case Layout::kNhwc:
      return {n, h, w, c};
    case Layout::kHwnc:
      return {h, w, n, c};
    case Layout::kHwcn:
      return {h, w, c, n};
    case Layout::kNchw8c:
      return {n, (c + 7) / 8, h, w, 8};
    default:
      return {n, (c + 15) / 16, h, w, 16};
  }
}

// A blocked source has garbage in its padding, and the shift must stay out of a blocked target's.
void AddLayoutChange(const Sink& cases, Layout source, Layout target, Random& random) {
  for (const int64_t channels : {1, 3, 8, 13, 16, 27, 32}) {
    const Dims shape = ShapeIn(source, 2, channels, 3, random.Pick({5, 16, 23}));
    const bool blocked = source == Layout::kNchw8c || source == Layout::kNchw16c;
    const ReorderOp move = {.arrange =
                                ReorderOp::LayoutChange{source, target, blocked ? channels : 0}};
    ReorderOp normalize = move;
    ReorderOp::Affine affine = {.divisor = {255}};
    for (int64_t c = 0; c < channels; ++c) affine.shift.push_back(random.Uniform(1, 2));
    normalize.arithmetic = affine;
    normalize.dtype = random.Pick({kFloat32, kFloat16});
    const DType type = random.Pick({kUInt8, kUInt8, kFloat16, kFloat32, kFloat32, kInt64});
    cases(MakeCaseOfEach("", {move, normalize}, {random.Values(type, shape, Flavor::kBits)}));
  }
}

}  // namespace

void SliceCases(const Sink& cases) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  const std::vector<std::optional<int64_t>> bounds = {std::nullopt, kMin, -6, -5, -1, 0, 2, 5,
                                                      kMax};
  for (const int64_t step : std::vector<int64_t>{kMin, -3, -1, 1, 2, kMax}) {
    for (const std::optional<int64_t> start : bounds) {
      std::vector<Op> ops;
      ops.reserve(bounds.size());
      for (const std::optional<int64_t> stop : bounds) {
        ops.emplace_back(ReorderOp{.slices = {{0, start, stop, step}}});
      }
      cases(MakeCaseOfEach("", ops, {Tensor(kInt16, {5, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10})}));
      if (step == -1) cases(MakeCaseOfEach("", ops, {Tensor(kInt16, {0, 2})}));
    }
  }
  Random random("slices");
  for (const DType type : kWidths) {
    for (const int64_t length : LengthsFor(type)) {
      cases(MakeCaseOfEach("",
                           {ReorderOp{.flip = {1}}, ReorderOp{.slices = {{1, 1}}},
                            ReorderOp{.slices = {{.axis = 1, .step = random.Pick({2, 3, 4, -2})}}}},
                           {random.Values(type, {2, length}, Flavor::kBits)}));
    }
  }
}

void TransposeCases(const Sink& cases) {
  Random random("transposes");
  const std::vector<int64_t> sides = {2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129};
  for (const DType type : kWidths) {
    for (const int64_t rows : sides) {
      for (const int64_t columns : {rows, random.Pick(sides), int64_t{131}}) {
        const Tensor x = random.Values(type, {rows, columns}, Flavor::kBits);
        ReorderOp with_cast = Permuting({});
        with_cast.dtype = random.Type();
        cases(MakeCaseOfEach("", {Permuting({}), with_cast}, {x}));
        if (rows != columns) cases(MakeCase("", Permuting({}), {x.Reshape({columns, rows})}));
      }
    }
    for (const Dims& shape : {Dims{517, 601}, Dims{3, 70'001}, Dims{70'001, 3}}) {
      cases(MakeCase("", Permuting({}), {random.Values(type, shape, Flavor::kBits)}));
    }
    // More planes than a GPU's grid has in its second and third dimensions.
    cases(MakeCase("", Permuting({0, 2, 1}), {random.Values(type, {66'000, 2, 2}, Flavor::kBits)}));
    cases(MakeCase("", Permuting({}),
                   {random.Values(type, {2, 3, 2, 4, 2, 3, 2, 5}, Flavor::kBits)}));
  }
}

void LayoutCases(const Sink& cases) {
  Random random("layouts");
  constexpr int kLayouts = static_cast<int>(Layout::kNchw16c) + 1;
  for (int pair = 0; pair < kLayouts * kLayouts; ++pair) {
    AddLayoutChange(cases, static_cast<Layout>(pair / kLayouts),
                    static_cast<Layout>(pair % kLayouts), random);
  }
  using Blocks = ReorderOp::Blocks;
  for (int64_t size = 1; size <= 5; ++size) {
    for (const DType type : kWidths) {
      std::vector<Op> ops;
      for (const Blocks::Order order : {Blocks::Order::kDcr, Blocks::Order::kCrd}) {
        ops.emplace_back(ReorderOp{.arrange = Blocks{true, size, order}});
        ops.emplace_back(ReorderOp{.arrange = Blocks{false, size, order}});
      }
      const Dims shape = {size < 3 ? 2 : 1, 2 * size * size, 2 * size, 7 * size};
      cases(MakeCaseOfEach("", ops, {random.Values(type, shape, Flavor::kBits)}));
    }
  }
}

}  // namespace tensormill::reference
