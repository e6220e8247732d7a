// The rules of docs/ops.md with their answers written out. These hold the reference itself to the
// contract, where the other families take its word.
#include <utility>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;

void Add(const Sink& cases, const char* id, const Op& op, std::vector<Tensor> inputs,
         std::vector<Tensor> answer) {
  cases(Answered(MakeCase(id, op, std::move(inputs)), std::move(answer)));
}

Tensor List(DType type, const std::vector<Real>& values) {
  return {type, {std::ssize(values)}, values};
}
Tensor One(DType type, Real value) { return {type, {}, {value}}; }

Tensor Counting(const Dims& shape) {
  Tensor tensor(kInt8, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.Set(i, i);
  return tensor;
}

void AddReductions(const Sink& cases) {
  using enum ReduceKind;
  Add(cases, "sum-wraps", ReduceOp{.kind = kSum, .dtype = kUInt8}, {List(kUInt8, {200, 100})},
      {One(kUInt8, 44)});
  Add(cases, "sum-widens", ReduceOp{kSum}, {List(kUInt8, {200, 100})}, {One(kUInt64, 300)});
  Add(cases, "prod-widens", ReduceOp{kProd}, {List(kInt8, {-100, 100})}, {One(kInt64, -10000)});
  Add(cases, "mean-is-a-float", ReduceOp{kMean}, {List(kUInt8, {200, 101})},
      {One(kFloat64, 150.5)});
  Add(cases, "l2-is-a-float", ReduceOp{kL2}, {List(kUInt8, {240, 180})}, {One(kFloat64, 300)});
  Add(cases, "mean-truncates", ReduceOp{.kind = kMean, .dtype = kInt8},
      {List(kInt8, {-128, -128, -127})}, {One(kInt8, -127)});
  Add(cases, "l2-saturates", ReduceOp{.kind = kL2, .dtype = kInt8}, {List(kInt8, {100, -100})},
      {One(kInt8, 127)});
  Add(cases, "bools-count", ReduceOp{kSum}, {List(kBool, {1, 0, 1})}, {One(kInt64, 2)});
  Add(cases, "nan-is-true", ReduceOp{kAll}, {List(kFloat32, {kNan, 1})}, {One(kBool, 1)});
  Add(cases, "mean-skips-nan", ReduceOp{.kind = kMean, .axes = {1}, .skip_nan = true},
      {Tensor(kFloat16, {2, 3}, {1, kNan, 2, kNan, kNan, kNan})}, {List(kFloat16, {1.5, kNan})});
  Add(cases, "max-of-nothing", ReduceOp{.kind = kMax, .dtype = kInt32}, {Tensor(kInt8, {0})},
      {One(kInt32, -128)});
}

void AddSearches(const Sink& cases) {
  using enum IndexReduceKind;
  using Form = IndexReduceOp::IndexForm;
  Add(cases, "nan-wins-min", IndexReduceOp{.kind = kMin, .last_tie = true},
      {List(kFloat32, {kNan, -kInf, kNan, 0})}, {One(kInt64, 2), One(kFloat32, kNan)});
  Add(cases, "zeros-tie", IndexReduceOp{kMax}, {List(kFloat32, {-1, -0.0, 0})},
      {One(kInt64, 1), One(kFloat32, 0)});
  Add(cases, "most-negative-is-largest", IndexReduceOp{kAbsMax}, {List(kInt8, {127, -128})},
      {One(kInt64, 1), One(kInt8, -128)});
  Add(cases, "no-match", IndexReduceOp{kFirstMatch}, {List(kInt8, {0, 0})},
      {One(kInt64, -1), One(kInt8, 0)});
  Add(cases, "match-past-53-bits",
      IndexReduceOp{.kind = kFirstMatch,
                    .condition = Condition{Condition::Kind::kEqual, (int64_t{1} << 53) + 1}},
      {List(kInt64, {0x1p53L, 0x1p53L + 1})}, {One(kInt64, 1), One(kInt64, 0x1p53L + 1)});
  Add(cases, "match-rounds-the-value",
      IndexReduceOp{.kind = kLastMatch, .condition = Condition{Condition::Kind::kEqual, 0.1}},
      {List(kFloat16, {0.1, 0.2})}, {One(kInt64, 0), One(kFloat16, 0.1)});

  // The maxima are at (1, 0, 2) and (0, 1, 1).
  const Tensor x(kInt8, {2, 2, 3}, {0, 0, 0, 0, 8, 0, 0, 0, 7, 0, 0, 0});
  const Tensor maxima = List(kInt8, {7, 8});
  Add(cases, "index-within-axes", IndexReduceOp{.axes = {2, 0}}, {x},
      {List(kInt64, {5, 1}), maxima});
  Add(cases, "index-flat", IndexReduceOp{.axes = {2, 0}, .index_form = Form::kFlat}, {x},
      {List(kInt64, {8, 4}), maxima});
  Add(cases, "index-coordinate",
      IndexReduceOp{.axes = {2, 0}, .index_form = Form::kCoordinate, .coordinate_axis = -1}, {x},
      {List(kInt64, {2, 1}), maxima});
  Add(cases, "top-k-nan-above-infinity", TopKOp{.k = 3}, {List(kFloat32, {kInf, 1, -kNan, 0})},
      {List(kInt64, {2, 0, 1}), List(kFloat32, {kNan, kInf, 1})});
}

void AddGathers(const Sink& cases) {
  using enum GatherOp::Mode;
  const Tensor data = Counting({2, 3});
  Add(cases, "gather-axis", GatherOp{kAxis, 1}, {data, Tensor(kInt8, {1, 2}, {-1, 0})},
      {Tensor(kInt8, {2, 1, 2}, {2, 0, 5, 3})});
  Add(cases, "gather-batches", GatherOp{.mode = kNd, .batch_dims = 1},
      {data, Tensor(kInt8, {2, 1}, {2, 0})}, {List(kInt8, {2, 3})});
  Add(cases, "gather-elements", GatherOp{kElements}, {data, Tensor(kInt8, {1, 2}, {1, 0})},
      {Tensor(kInt8, {1, 2}, {3, 1})});
  Add(cases, "scatter-tuples-of-none", ScatterOp{.kind = ScatterKind::kAdd},
      {List(kInt8, {1, 2}), Tensor(kInt64, {2, 0}), Tensor(kInt8, {2, 2}, {10, 20, 30, 40})},
      {List(kInt8, {41, 62})});
}

void AddReorders(const Sink& cases) {
  using Layout = ReorderOp::Layout;
  const Tensor reals = List(kFloat32, {-1.5, 2.5, 300, -kInf, kNan});
  Add(cases, "cast-truncates", ReorderOp{.dtype = kInt8}, {reals},
      {List(kInt8, {-1, 2, 127, -128, 0})});
  Add(cases, "cast-rounds", ReorderOp{.dtype = kInt8, .cast = {.round_nearest = true}}, {reals},
      {List(kInt8, {-2, 2, 127, -128, 0})});
  Add(cases, "cast-wraps", ReorderOp{.dtype = kUInt8}, {List(kInt32, {-1, 258})},
      {List(kUInt8, {255, 2})});
  Add(cases, "cast-rounds-once", ReorderOp{.dtype = kFloat16}, {One(kFloat64, 2049 + 0x1p-30L)},
      {One(kFloat16, 2050)});
  Add(cases, "slice-then-flip", ReorderOp{.slices = {{0, 1, std::nullopt, 2}}, .flip = {0}},
      {Counting({7})}, {List(kInt8, {5, 3, 1})});
  Add(cases, "padding-stays-zero",
      ReorderOp{.arrange = ReorderOp::LayoutChange{Layout::kNchw, Layout::kNchw8c},
                .arithmetic = ReorderOp::Affine{.shift = {10, 20}},
                .dtype = kInt8},
      {Counting({1, 2, 1, 2})},
      {Tensor(kInt8, {1, 1, 1, 2, 8}, {10, 22, 0, 0, 0, 0, 0, 0, 11, 23, 0, 0, 0, 0, 0, 0})});
  Add(cases, "depth-to-space-dcr", ReorderOp{.arrange = ReorderOp::Blocks{.size = 2}},
      {Counting({1, 8, 1, 1})}, {Tensor(kInt8, {1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7})});
  Add(cases, "space-to-depth-dcr", ReorderOp{.arrange = ReorderOp::Blocks{false, 2}},
      {Counting({1, 2, 2, 2})}, {Tensor(kInt8, {1, 8, 1, 1}, {0, 4, 1, 5, 2, 6, 3, 7})});
  Add(cases, "running-average",
      ReorderOp{.arithmetic = ReorderOp::Affine{.scale = {0.25}}, .accumulate = 0.75},
      {One(kUInt8, 10), One(kFloat32, 4)}, {One(kFloat32, 5.5)});
}

void AddMaps(const Sink& cases) {
  using enum MapKind;
  Add(cases, "difference-goes-negative", MapOp{kSubtract, kInt16},
      {One(kUInt8, 1), One(kUInt8, 255)}, {One(kInt16, -254)});
  Add(cases, "division-is-a-float", MapOp{kDivide}, {List(kUInt8, {7}), List(kUInt8, {2})},
      {List(kFloat32, {3.5})});
  Add(cases, "int64-meets-a-float", MapOp{kGreater}, {List(kInt64, {0, 1}), One(kFloat32, 0.5)},
      {List(kBool, {0, 1})});
  Add(cases, "int64-masks-a-float", MapOp{kMultiply},
      {List(kFloat32, {1.5, 2.5}), List(kInt64, {0, 1})}, {List(kFloat64, {0, 2.5})});
  Add(cases, "uint64-meets-int32", MapOp{kSubtract}, {List(kUInt64, {1}), List(kInt32, {3})},
      {List(kFloat64, {-2})});
  Add(cases, "division-truncates", MapOp{kDivide, kInt64},
      {List(kInt64, {-7, 7, Lowest(kInt64)}), List(kInt64, {2, 0, -1})},
      {List(kInt64, {-3, 0, Lowest(kInt64)})});
  Add(cases, "types-meet", MapOp{kMax}, {List(kInt8, {-1, 5}), Tensor(kUInt8, {2, 1}, {0, 200})},
      {Tensor(kInt16, {2, 2}, {0, 5, 200, 200})});
  Add(cases, "comparison-is-exact", MapOp{kGreater},
      {One(kInt32, 0x1p24L + 1), List(kFloat32, {0x1p24L, kNan})}, {List(kBool, {1, 0})});
}

}  // namespace

void ContractCases(const Sink& cases) {
  AddReductions(cases);
  AddSearches(cases);
  AddGathers(cases);
  AddReorders(cases);
  AddMaps(cases);
}

}  // namespace tensormill::reference
