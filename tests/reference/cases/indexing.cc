// Sweeps of Scatter and Gather.
#include <array>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;
using enum ScatterKind;

// From both ends of an axis of `size`.
Tensor IndicesInto(int64_t size, const Dims& shape, Random& random) {
  Tensor indices(random.Pick({kInt32, kInt64}), shape);
  for (int64_t i = 0, n = indices.count(); i < n; ++i) {
    indices.Set(i, random.Between(-size, size - 1));
  }
  return indices;
}

struct Load {
  int64_t rows;
  int64_t row_length;
  int64_t count;  // of updates
};

Case Collisions(DType type, ScatterKind kind, const Load& load, Random& random) {
  const bool rounds = IsFloat(type) && (kind == kAdd || kind == kMul);
  const int64_t per_row = load.count / load.rows + 1;
  const Flavor flavor = rounds ? random.Pick({Flavor::kTies, Flavor::kTies, Flavor::kModerate})
                        : IsFloat(type) && kind != kNone ? Flavor::kModerate
                                                         : Flavor::kBits;
  Tensor data = random.Values(type, {load.rows, load.row_length}, flavor);
  const Dims shape = {load.count, load.row_length};
  Tensor updates =
      kind == kMul ? random.Factors(type, shape, per_row) : random.Values(type, shape, flavor);
  if (data.count() > 10) {
    random.AddSpecials(data, 3);
    random.AddSpecials(updates, 3);
  }
  const bool by_element = random.OneIn(3);
  const ScatterOp op = {.mode = by_element ? ScatterOp::Mode::kElements : ScatterOp::Mode::kNd,
                        .kind = kind,
                        .unordered = rounds && random.OneIn(3)};
  const Tensor indices = IndicesInto(load.rows, by_element ? shape : Dims{load.count, 1}, random);
  Case test = MakeCase("", op, {data, indices, updates});
  if (random.OneIn(2)) test.outputs = {{.replaces_input = 0}};
  return test;
}

// The data is (5, 6), so most of the bad indices would still land inside it.
Case WithIndices(int form, const Tensor& pairs) {
  const Tensor data(kFloat32, {5, 6}, {1, 2, 3, 4, 5, 6, 7});
  const Tensor one(kFloat32, {}, {1});
  if (form < 3) {
    const auto mode = static_cast<GatherOp::Mode>(form);
    return MakeCase("", GatherOp{.mode = mode}, {data, pairs});
  }
  Case test =
      MakeCase("", ScatterOp{static_cast<ScatterOp::Mode>(form - 3), kAdd}, {data, pairs, one});
  test.outputs = {{.replaces_input = 0}};
  return test;
}

}  // namespace

// Many updates to each place, so that a lost one, a torn row or a wrong order shows.
void CollisionCases(const Sink& cases) {
  Random random("collisions");
  for (const DType type : kAllTypes) {
    for (const ScatterKind kind : {kNone, kAdd, kMul, kMin, kMax}) {
      // Neighbouring one-byte places share a word, which an atomic must leave alone.
      for (const Load& load : {Load{1, 1, 3000}, Load{7, 1, 1025}, Load{300, 1, 700},
                               Load{5, random.Pick({2, 3, 4, 15, 16, 17}), 130},
                               Load{3, random.Pick({63, 64, 65, 257}), 33}}) {
        cases(Collisions(type, kind, load, random));
      }
      if (type == kFloat32 || (kind == kAdd && (IsTuned(type) || type == kInt32))) {
        for (const Load& load :
             {Load{2, 1, 70'001}, Load{50'021, 1, 140'001}, Load{500, 64, 2501}}) {
          cases(Collisions(type, kind, load, random));
        }
      }
      // Every edge value meets every other, as the old value and as the update.
      if (IsFloat(type) && (kind == kAdd || kind == kMul)) continue;
      const Tensor edges = Edges(type);
      const int64_t n = edges.count();
      Tensor rows(kInt32, {n, 1});
      for (int64_t i = 0; i < n; ++i) rows.Set(i, n - 1 - i);
      cases(MakeCase("", ScatterOp{.kind = kind},
                     {edges.Broadcast({n, n}).Dense(), rows, edges.Reshape({n, 1})}));
    }
  }
  // Counts that a 16-bit accumulator would stop short of.
  for (const DType type : {kFloat16, kBFloat16}) {
    for (const bool unordered : {false, true}) {
      cases(Answered(
          MakeCase("", ScatterOp{.kind = kAdd, .unordered = unordered},
                   {Tensor(type, {3}), Tensor(kUInt8, {8192, 1}, {0, 2}), Tensor(type, {}, {1})}),
          {Tensor(type, {3}, {4096, 0, 4096})}));
    }
  }
}

void GatherCases(const Sink& cases) {
  Random random("gathers");
  for (const DType type : {kUInt8, kFloat16, kFloat32, kInt64}) {
    for (const int64_t length : LengthsFor(type)) {
      const Tensor data = random.Values(type, {5, length}, Flavor::kBits);
      cases(MakeCase("", GatherOp{.axis = 0}, {data, IndicesInto(5, {7}, random)}));
      cases(MakeCase("", GatherOp{.axis = 1}, {data, IndicesInto(length, {length}, random)}));
    }
    const Tensor table = random.Values(type, {1009, 64}, Flavor::kBits);
    cases(MakeCase("", GatherOp{}, {table, IndicesInto(1009, {5003}, random)}));
    cases(
        MakeCase("", GatherOp{GatherOp::Mode::kNd}, {table, IndicesInto(64, {70'001, 2}, random)}));
  }
}

void BadIndexCases(const Sink& cases) {
  constexpr int kForms = 5;
  Random random("bad indices");
  for (const DType type : kIntegerTypes) {
    // Just outside, and those that wrap or truncate to something inside. In a narrow type some
    // saturate to a good index.
    for (const Real bad : {6.0L, -7.0L, 0x1p8L, 0x1p16L + 1, 0x1p32L, -0x1p32L + 1, 0x1p63L,
                           Highest(type), Lowest(type)}) {
      Tensor pairs(type, {random.Pick({1, 9, 64, 515}), 2}, {0, 4, 3, 1, 2});
      pairs.Set(random.Pick({int64_t{0}, pairs.count() - 1, pairs.count() / 2}), bad);
      cases(WithIndices(random.Between(0, kForms - 1), pairs));
    }
  }
  for (int form = 0; form < kForms; ++form) {
    // The first is to be named, whichever thread or block meets one soonest.
    Tensor pairs(kInt32, {70'001, 2}, {0, 4, -5, 1, 2});
    for (int64_t i = random.Between(40'000, 70'000); i < pairs.count(); i += 997) pairs.Set(i, i);
    cases(WithIndices(form, pairs));
    cases(WithIndices(form, Tensor(kInt8, {2, 2}, {4, 5, 5, -6})));
  }
  // No index is inside an empty axis.
  cases(MakeCase("", GatherOp{}, {Tensor(kInt16, {0, 3}), Tensor(kInt64, {2})}));
  cases(
      MakeCase("", ScatterOp{}, {Tensor(kInt16, {0}), Tensor(kInt64, {1, 1}), Tensor(kInt16, {})}));

  // A later step's bad index leaves an earlier step's in-place target alone, even if nothing reads
  // its result. Of two steps with bad indices, the first is named.
  for (const Real first : {1, 9}) {
    cases({.inputs = {Tensor(kInt32, {4}), Tensor(kInt32, {2, 1}, {first}), Tensor(kInt32, {}, {7}),
                      Tensor(kInt32, {3}, {0, -5, 4})},
           .steps = {{ScatterOp{}, {"in0", "in1", "in2"}, {"new"}}, {GatherOp{}, {"new", "in3"}}},
           .outputs = {{"new", 0}}});
  }
}

}  // namespace tensormill::reference
