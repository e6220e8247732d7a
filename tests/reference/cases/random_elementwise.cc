// Random Reorder and Map requests.
#include <algorithm>
#include <utility>

#include "tests/reference/cases/random_cases.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Layout = ReorderOp::Layout;

// A Reorder in the making.
struct Draft {
  ReorderOp op;
  Dims shape;             // of x
  int64_t channels = -1;  // how many per-channel values there are, once that is settled
};

Dims ShapeAfter(const ReorderOp& moves, const Dims& shape) {
  return Reorder(moves, {Tensor(DType::kUInt8, shape)}).value().shape();
}

Draft DraftLayoutChange(Random& random) {
  ReorderOp::LayoutChange change = {random.UpTo(Layout::kNchw16c), random.UpTo(Layout::kNchw16c)};
  const auto blocked = [](Layout layout) {
    return layout == Layout::kNchw8c || layout == Layout::kNchw16c;
  };
  const bool pads = blocked(change.source) || blocked(change.target);
  Dims shape = random.Shape(3, std::max<int64_t>(random.Budget() / (pads ? 16 : 4), 4));
  int64_t channels = random.Pick({1, 2, 3, 3, 4, 7, 8, 9, 16, 17, 32, 35});
  if (blocked(change.source)) {
    const int64_t block = change.source == Layout::kNchw8c ? 8 : 16;
    shape = {shape[0], (channels + block - 1) / block, shape[1], shape[2], block};
    if (random.OneIn(4)) {
      channels = shape[1] * block;
    } else {
      change.channels = channels;
    }
  } else {
    const int axis = change.source == Layout::kNchw ? 1 : change.source == Layout::kHwcn ? 2 : 3;
    shape.insert(shape.begin() + axis, channels);
  }
  return {.op = {.arrange = change}, .shape = shape, .channels = channels};
}

Draft DraftBlocks(Random& random) {
  const ReorderOp::Blocks blocks = {random.OneIn(2), random.Between(1, 4),
                                    random.UpTo(ReorderOp::Blocks::Order::kCrd)};
  Dims shape = random.Shape(4, std::max<int64_t>(random.Budget() / blocks.size / blocks.size, 4));
  shape[blocks.to_space ? 1 : 2] *= blocks.size;
  shape[blocks.to_space ? 1 : 3] *= blocks.size;
  return {.op = {.arrange = blocks}, .shape = shape};
}

Draft DraftSlicesAndPermutation(Random& random) {
  const int rank = random.Rank();
  Draft draft = {.shape = random.Shape(rank, random.Budget())};
  for (const int64_t axis : random.Axes(rank, random.OneIn(2) ? 0 : random.Between(0, rank))) {
    const int64_t size = draft.shape[Axis(axis, rank)];
    ReorderOp::Slice slice = {.axis = axis, .step = random.Pick({1, 1, 1, 2, 3, -1, -2})};
    if (random.OneIn(2)) slice.start = random.Between(0, size / 3) - (random.OneIn(2) ? size : 0);
    if (random.OneIn(2)) slice.stop = size + 1 - random.Between(0, size / 3 + 1);
    if (slice.step < 0) std::swap(slice.start, slice.stop);
    draft.op.slices.push_back(slice);
  }
  if (!random.OneIn(3)) {
    draft.op.arrange = ReorderOp::Permute{random.Axes(rank, random.OneIn(6) ? 0 : rank)};
  }
  return draft;
}

Dims Regrouped(Random& random, const Dims& shape) {
  int64_t count = Product(shape);
  if (count == 0) return {2, 0};
  Dims sizes;
  for (int64_t tries = random.Between(0, 6); tries > 0; --tries) {
    const int64_t size = random.Between(1, 8);
    if (count % size != 0) continue;
    sizes.push_back(size);
    count /= size;
  }
  if (count > 1) sizes.insert(sizes.begin() + random.Between(0, std::ssize(sizes)), count);
  if (!sizes.empty() && random.OneIn(2)) sizes[random.Between(0, std::ssize(sizes) - 1)] = -1;
  return sizes;
}

// One value, or one for each channel.
int64_t ConstantCount(Random& random, Draft& draft) {
  const int rank = std::ssize(draft.shape);
  if (rank == 0 || random.OneIn(2)) return 1;
  if (draft.channels < 0) {
    const int64_t axis = random.Between(0, rank - 1);
    const int64_t size = ShapeAfter({.slices = draft.op.slices}, draft.shape)[axis];
    if (size == 0) return 1;
    draft.op.channel_axis = random.Spell(axis, rank);
    draft.channels = size;
  }
  return draft.channels;
}

std::vector<double> Constants(Random& random, int64_t count) {
  std::vector<double> constants(count);
  for (double& constant : constants) {
    constant = random.Pick({255.0, 1 / 255.0, 0.5, -2.0, random.Uniform(0.1, 10)});
  }
  return constants;
}

ReorderOp::Affine AffineFor(Random& random, Draft& draft) {
  ReorderOp::Affine affine;
  const int64_t form = random.Between(0, 4);
  if (form < 4) {
    (form < 2 ? affine.scale : affine.divisor) = Constants(random, ConstantCount(random, draft));
  }
  if (form % 2 == 0) affine.shift = Constants(random, ConstantCount(random, draft));
  return affine;
}

// Appends a scale and perhaps a zero point to `inputs`.
void AddQuantization(Random& random, Draft& draft, DType quantized, std::vector<Tensor>& inputs) {
  const int64_t count = ConstantCount(random, draft);
  const Dims shape = count == 1 && random.OneIn(2) ? Dims{} : Dims{count};
  const std::vector<double> scales = Constants(random, count);
  const DType scale_type = random.OneIn(2) ? DType::kFloat32 : random.Pick(kFloatTypes);
  inputs.push_back(random.Restride(Tensor(scale_type, shape, {scales.begin(), scales.end()})));
  if (random.OneIn(4)) return;
  const Flavor flavor = random.Pick({Flavor::kTies, Flavor::kPositive, Flavor::kBits});
  inputs.push_back(random.Restride(random.Values(quantized, shape, flavor)));
}

Tensor AnyValues(Random& random, DType type, const Dims& shape) {
  return random.AnyView(random.Values(type, shape, random.UpTo(Flavor::kEdges)));
}

}  // namespace

Case RandomReorder(Random& random) {
  Draft draft = random.Pick({DraftLayoutChange, DraftBlocks, DraftSlicesAndPermutation,
                             DraftSlicesAndPermutation, DraftSlicesAndPermutation})(random);
  ReorderOp& op = draft.op;
  const int rank = std::ssize(draft.shape);
  if (random.OneIn(4)) op.flip = random.Axes(rank, random.Between(0, rank));
  if (random.OneIn(4)) op.reshape = Regrouped(random, ShapeAfter(op, draft.shape));
  const Dims result_shape = ShapeAfter(op, draft.shape);

  enum Arithmetic { kMove, kCast, kAffine, kQuantize, kDequantize };
  const auto arithmetic =
      random.Pick({kMove, kMove, kCast, kCast, kAffine, kAffine, kQuantize, kDequantize});
  DType from = random.Type();
  DType to = arithmetic == kMove ? from : random.Type();
  if (arithmetic == kQuantize) {
    from = random.Pick(kFloatTypes);
    to = kIntegerTypes[random.Between(0, random.OneIn(2) ? 1 : 5)];
  } else if (arithmetic == kDequantize) {
    from = kIntegerTypes[random.Between(0, random.OneIn(2) ? 1 : 7)];
    to = random.Pick(kFloatTypes);
  }
  if (arithmetic != kMove) op.dtype = to;
  std::vector<Tensor> inputs = {AnyValues(random, from, draft.shape)};
  if (arithmetic == kAffine) op.arithmetic = AffineFor(random, draft);
  if (arithmetic == kQuantize) op.arithmetic = ReorderOp::Quantize{};
  if (arithmetic == kDequantize) op.arithmetic = ReorderOp::Dequantize{};
  if (arithmetic >= kQuantize) {
    AddQuantization(random, draft, arithmetic == kQuantize ? to : from, inputs);
  }
  if (arithmetic != kQuantize && random.OneIn(6)) {
    op.accumulate = random.Pick({1.0, 0.9, -0.5, 0.0});
    inputs.push_back(AnyValues(random, to, result_shape));
  }
  if (IsInteger(to) && arithmetic != kQuantize && random.OneIn(2)) {
    const bool from_float = IsFloat(from) || arithmetic == kAffine || op.accumulate;
    op.cast = {.round_nearest = from_float, .saturate = !from_float && IsInteger(from)};
  }
  Case test = MakeCase("", op, inputs);
  if (op.accumulate && inputs.back().dense() && random.OneIn(2)) {
    test.outputs = {{.replaces_input = static_cast<int>(inputs.size()) - 1}};
  }
  return test;
}

Case RandomMap(Random& random) {
  const Dims shape = random.Shape(random.Rank(), random.Budget());
  const auto operand_shape = [&] {
    if (!random.OneIn(3)) return Dims(shape);
    Dims own = Part(shape, random.Between(0, std::ssize(shape)), std::ssize(shape));
    for (int64_t& size : own) size = random.OneIn(3) ? 1 : size;
    return own;
  };
  const DType a = random.Type();
  DType b = random.Type();
  if (random.OneIn(2) || !CommonType(a, b)) b = a;
  MapOp op = {.kind = random.UpTo(MapKind::kGreaterEqual)};
  if (random.OneIn(3)) op.dtype = random.Type();
  if (!op.dtype && op.kind == MapKind::kDivide && random.OneIn(2)) op.dtype = CommonType(a, b);
  return MakeCase("", op,
                  {AnyValues(random, a, operand_shape()), AnyValues(random, b, operand_shape())});
}

}  // namespace tensormill::reference
