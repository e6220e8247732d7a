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
  int64_t count;         // of updates
  bool partial = false;  // some updates are dropped, and the old values may be left out
};

Case Collisions(DType type, ScatterKind kind, const Load& load, Random& random) {
  const bool rounds = IsFloat(type) && (kind == kAdd || kind == kMul || kind == kMean);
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
                        .unordered = rounds && kind != kMean && random.OneIn(3),
                        .exclude_old = load.partial && random.OneIn(2),
                        .drop_invalid = load.partial};
  const Tensor indices = IndicesInto(load.rows + (load.partial ? 1 : 0),
                                     by_element ? shape : Dims{load.count, 1}, random);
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

// Loads that take each way of adding, with means, dropped updates and old values left out.
void PartialCollisions(const Sink& cases) {
  Random random("partial collisions");
  for (const DType type : {kUInt8, kInt32, kInt64, kUInt64, kFloat16, kFloat32, kFloat64}) {
    for (const ScatterKind kind : {kNone, kAdd, kMul, kMin, kMax, kMean}) {
      for (const Load& load :
           {Load{4, 1, 3000, true}, Load{256, 4, 300, true}, Load{4096, 3, 40, true}}) {
        cases(Collisions(type, kind, load, random));
      }
    }
    cases(Collisions(type, kMean, {3, 2049, 5}, random));
  }
  for (const DType type : {kInt64, kFloat16, kFloat32}) {
    for (const Load& load :
         {Load{2, 1, 30'001, true}, Load{20'011, 1, 30'001, true}, Load{50'021, 1, 700, true}}) {
      cases(Collisions(type, kMean, load, random));
    }
  }
}

void ScatterAnswers(const Sink& cases) {
  const auto scatter = [&](const char* id, ScatterOp op, DType type, const std::vector<Real>& data,
                           const std::vector<Real>& updates, const std::vector<Real>& answer) {
    op.mode = ScatterOp::Mode::kElements;
    const Tensor indices(kInt32, {5}, {0, 0, 1, 1, -1});
    cases(Answered(MakeCase(id, op, {Tensor(type, {4}, data), indices, Tensor(type, {5}, updates)}),
                   {Tensor(type, {4}, answer)}));
  };
  const std::vector<Real> updates = {-3, -4, 3, 4, -2};
  scatter("mean_rounds_down", {.kind = kMean}, kInt32, {0, 0, 5, -1}, updates, {-3, 2, 5, -2});
  scatter("mean_of_updates", {.kind = kMean, .exclude_old = true}, kFloat32, {kNan, kInf, 5, -1},
          updates, {-3.5, 3.5, 5, -2});
  scatter("max_of_updates", {.kind = kMax, .exclude_old = true, .drop_invalid = true}, kInt8, {9},
          updates, {-3, 4, 9, 9});
  for (const DType type : kIntegerTypes) {
    const Real high = Highest(type);
    const Real low = Lowest(type);
    scatter("", {.kind = kMean}, type, {high, low, 7, high}, {high, high, low, low + 1, high - 1},
            {high, low, 7, high - 1});
  }
  cases(Answered(MakeCase("drops_all", ScatterOp{.drop_invalid = true},
                          {Tensor(kInt16, {0}), Tensor(kInt64, {1, 1}), Tensor(kInt16, {})}),
                 {Tensor(kInt16, {0})}));
}

void FillCases(const Sink& cases) {
  const Tensor palette(kUInt8, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor labels(kInt16, {4}, {1, 255, -1, 0});
  cases(Answered(MakeCase("fill", GatherOp{.fill = int64_t{9}}, {palette, labels}),
                 {Tensor(kUInt8, {4, 3}, {4, 5, 6, 9, 9, 9, 9, 9, 9, 1, 2, 3})}));
  cases(Answered(MakeCase("all_fill", GatherOp{.fill = 0.5}, {Tensor(kFloat16, {0, 2}), labels}),
                 {Tensor(kFloat16, {4, 2}, {0.5})}));
  Random random("fills");
  for (const DType type : {kUInt8, kFloat16, kFloat32, kInt64}) {
    const auto gather = [&](const Dims& shape, int64_t axis, int64_t count) {
      cases(MakeCase("", GatherOp{.axis = axis, .fill = 7.0},
                     {random.Values(type, shape, Flavor::kBits),
                      IndicesInto(shape[axis] + 1, {count}, random)}));
    };
    for (const int64_t count : {1023, 1024, 1025, 2100}) gather({2, 9}, 1, count);
    for (const int64_t length : {3, 8, 16, 33, 16'400}) gather({5, length}, 0, 7);
    gather({40, 3, 2}, 1, 5);
  }
}

}  // namespace

// Many updates to each place, so that a lost one, a torn row or a wrong order shows.
void CollisionCases(const Sink& cases) {
  ScatterAnswers(cases);
  PartialCollisions(cases);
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
  FillCases(cases);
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
