// Random Scatter and Gather requests.
#include <algorithm>

#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {
namespace {

// Indices whose i-th is for an axis of sizes[i % sizes.size()].
Tensor IndicesFor(Random& random, const Dims& shape, const Dims& sizes) {
  const DType type = random.OneIn(3) ? DType::kInt64 : random.Pick(kIntegerTypes);
  Tensor indices(type, shape);
  const int64_t count = indices.count();
  const int64_t spread = random.Pick({1, 3, 1 << 30, 1 << 30});  // 1 puts all on one index
  const bool from_end = IsSigned(type) && random.OneIn(2);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = std::max<int64_t>(sizes[i % sizes.size()], 1);
    const int64_t index = size - random.Between(1, std::min(size, spread));
    indices.Set(i, from_end && random.OneIn(2) ? index - size : index);  // saturates into range
  }
  if (count > 0 && random.OneIn(12)) {
    for (int64_t bad = random.Pick({1, 1, 5}); bad > 0; --bad) {
      const int64_t i = random.Between(0, count - 1);
      const Real size = sizes[i % sizes.size()];
      indices.Set(i, random.Pick({size, -size - 1, 0x1p32L, Highest(type), Lowest(type)}));
    }
  }
  return random.AnyView(indices);
}

// Makes some of the indices invalid, or all of them.
Tensor Spoiled(Random& random, const Tensor& given) {
  Tensor indices = given.Clone();
  const DType type = indices.dtype();
  const int64_t one_in = random.Pick({1, 2, 5, 50});
  for (int64_t i = 0, n = indices.count(); i < n; ++i) {
    const Real index = indices.Get(i);
    if (random.OneIn(one_in)) {
      indices.Set(i, random.Pick({-1.0L, index + 1, 255.0L, 0x1p32L, Highest(type), Lowest(type)}));
    }
  }
  return random.Restride(indices);
}

// The shape of indices that each name `slice` elements, with `rank_left` axes to spare.
Dims ListShape(Random& random, int64_t rank_left, int64_t slice) {
  const int64_t rank = std::min<int64_t>(random.Pick({0, 1, 1, 1, 1, 2, 2, 3}), rank_left);
  return random.Shape(rank, std::max<int64_t>(random.Budget() / std::max<int64_t>(slice, 1), 3));
}

Tensor ElementIndices(Random& random, const Dims& data, int64_t axis) {
  Dims shape = data;
  for (int64_t& size : shape) {
    if (size > 0 && random.OneIn(4)) size = random.Between(1, size);
  }
  shape[axis] = 1;
  shape[axis] = Product(ListShape(random, 1, Product(shape)));
  return IndicesFor(random, shape, {data[axis]});
}

Tensor TupleIndices(Random& random, const Dims& data, int64_t batch_dims, int64_t length) {
  const Dims batch = Part(data, 0, batch_dims);
  const Dims rest = Part(data, batch_dims + length, std::ssize(data));
  const int64_t rank_left = kMaxRank - batch_dims - std::max<int64_t>(std::ssize(rest), 1);
  const Dims list = ListShape(random, rank_left, Product(batch) * Product(rest));
  return IndicesFor(random, Join(Join(batch, list), {length}),
                    Part(data, batch_dims, batch_dims + length));
}

}  // namespace

Case RandomScatter(Random& random) {
  const int rank = random.Rank();
  const Dims shape = random.Shape(rank, random.Budget());
  const DType type = random.Type();
  ScatterOp op = {
      .kind = random.UpTo(type == DType::kBool ? ScatterKind::kMax : ScatterKind::kMean),
      .exclude_old = random.OneIn(4),
      .drop_invalid = random.OneIn(4)};
  if (rank > 0 && random.OneIn(2)) op.mode = ScatterOp::Mode::kElements;
  const bool by_tuples = op.mode == ScatterOp::Mode::kNd;
  if (!by_tuples) op.axis = random.Axes(rank, 1)[0];
  const int64_t length = rank == 0 || random.OneIn(15) ? 0 : random.Between(1, rank);
  Tensor indices = by_tuples ? TupleIndices(random, shape, 0, length)
                             : ElementIndices(random, shape, Axis(op.axis, rank));
  if (op.drop_invalid) indices = Spoiled(random, indices);
  Dims update_shape = indices.shape();
  if (by_tuples) update_shape.pop_back();
  const int64_t most_on_one = by_tuples ? Product(update_shape) : update_shape[Axis(op.axis, rank)];
  if (by_tuples) update_shape = Join(update_shape, Part(shape, length, rank));

  const bool may_reorder = op.kind == ScatterKind::kAdd || op.kind == ScatterKind::kMul;
  const bool rounds = IsFloat(type) && (may_reorder || op.kind == ScatterKind::kMean);
  const bool may_overflow = rounds && op.kind == ScatterKind::kMul;
  op.unordered = rounds && may_reorder && random.OneIn(4);
  if (!may_overflow && random.OneIn(4)) {
    update_shape.erase(update_shape.begin(),
                       update_shape.begin() + random.Between(0, std::ssize(update_shape)));
    for (int64_t& size : update_shape) size = random.OneIn(2) ? 1 : size;
  }
  const Flavor flavor = random.UpTo(rounds ? Flavor::kPositive : Flavor::kEdges);
  Tensor data = random.Values(type, shape, flavor);
  Tensor updates = may_overflow ? random.Factors(type, update_shape, most_on_one)
                                : random.Values(type, update_shape, flavor);
  if (random.OneIn(4)) {
    random.AddSpecials(data, 1 + data.count() / 10);
    random.AddSpecials(updates, 3);
  }
  Case test = MakeCase("", op, {random.AnyView(data), indices, random.Restride(updates)});
  if (test.inputs[0].dense() && random.OneIn(3)) test.outputs = {{.replaces_input = 0}};
  return test;
}

Case RandomGather(Random& random) {
  const int rank = random.Rank(1);
  const Dims shape = random.Shape(rank, random.Budget());
  const Tensor data = random.AnyView(random.Values(random.Type(), shape, Flavor::kBits));
  GatherOp op = {.mode = random.UpTo(GatherOp::Mode::kElements)};
  const auto with = [&](const Tensor& indices) {
    if (!random.OneIn(3)) return MakeCase("", op, {data, indices});
    const Real fill = random.Pick(EdgeValues(data.dtype()));
    op.fill = IsFloat(data.dtype()) ? Scalar(static_cast<double>(fill))
              : fill < 0            ? Scalar(static_cast<int64_t>(fill))
                                    : Scalar(static_cast<uint64_t>(fill));
    return MakeCase("", op, {data, Spoiled(random, indices)});
  };
  if (op.mode == GatherOp::Mode::kNd) {
    op.batch_dims = random.OneIn(2) ? 0 : random.Between(0, rank - 1);
    const int64_t length = random.OneIn(15) ? 0 : random.Between(1, rank - op.batch_dims);
    return with(TupleIndices(random, shape, op.batch_dims, length));
  }
  const int64_t axis = random.Between(0, rank - 1);
  op.axis = random.Spell(axis, rank);
  if (op.mode == GatherOp::Mode::kElements) {
    return with(ElementIndices(random, shape, axis));
  }
  const int64_t slice = Product(Join(Part(shape, 0, axis), Part(shape, axis + 1, rank)));
  const Dims list = ListShape(random, kMaxRank - rank + 1, slice);
  return with(IndicesFor(random, list, {shape[axis]}));
}

}  // namespace tensormill::reference
