// Concat: answers written out, parts that end inside a word or a vector, and random requests.
#include <algorithm>

#include "tests/reference/cases/random_cases.h"
#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {

void ConcatCases(const Sink& cases) {
  using enum DType;
  cases(Answered(MakeCase("columns", ConcatOp{.axis = -1},
                          {Tensor(kUInt8, {2, 1}, {200, 201}), Tensor(kInt8, {2, 0}),
                           Tensor(kBool, {2, 2}, {1, 0, 0, 1})}),
                 {Tensor(kInt16, {2, 3}, {200, 1, 0, 201, 0, 1})}));
  cases(Answered(MakeCase("smallest_type", ConcatOp{},
                          {Tensor(kUInt8, {1}, {255}), Tensor(kInt8, {1}, {-128}),
                           Tensor(kFloat16, {1}, {0.5})}),
                 {Tensor(kFloat16, {3}, {255, -128, 0.5})}));
  cases(Answered(MakeCase("no_common_type", ConcatOp{},
                          {Tensor(kInt64, {1}, {-3}), Tensor(kUInt64, {1}, {0x1p63L}),
                           Tensor(kFloat32, {1}, {0.5})}),
                 {Tensor(kFloat64, {3}, {-3, 0x1p63L, 0.5})}));
  // Each input is cast by itself, so nothing is rounded on the way.
  cases(Answered(MakeCase("asked_type", ConcatOp{.dtype = kInt64},
                          {Tensor(kUInt64, {1}, {0x1p60L + 1}), Tensor(kFloat32, {1}, {-2.5})}),
                 {Tensor(kInt64, {2}, {0x1p60L + 1, -2})}));

  Random random("concat");
  for (const DType type : {kUInt8, kFloat16, kFloat32, kInt64}) {
    const auto part = [&](const Dims& shape) { return random.Values(type, shape, Flavor::kBits); };
    for (const int64_t length : {1, 2, 3, 4, 15, 16, 17, 64, 257}) {
      cases(MakeCase("", ConcatOp{.axis = 1}, {part({37, length}), part({37, 4}), part({37, 1})}));
    }
    // Enough for many threads, and for a GPU to work in pieces.
    for (const int64_t axis : {0, 1}) {
      cases(MakeCase("", ConcatOp{.axis = axis}, {part({512, 130}), part({512, 130})}));
    }
    std::vector<Tensor> many;
    many.reserve(100);
    for (int i = 0; i < 100; ++i) many.push_back(part({2, i % 4, 3}));
    cases(MakeCase("", ConcatOp{.axis = 1}, many));
  }
  // A result that replaces one of its inputs, as a window that slides over a resident tensor does.
  cases({.inputs = {Tensor(kInt32, {4, 3}, {1, 2, 3, 4, 5}), Tensor(kInt32, {1, 3}, {9})},
         .steps = {{ReorderOp{.slices = {{.axis = 0, .start = 1}}}, {"in0"}, {"rest"}},
                   {ConcatOp{}, {"rest", "in1"}, {"new"}}},
         .outputs = {{"new", 0}}});
}

Case RandomConcat(Random& random) {
  const int rank = random.Rank(1);
  const int64_t count = random.Pick({1, 2, 2, 2, 3, 7});
  Dims shape = random.Shape(rank, std::max<int64_t>(random.Budget() / count, 1));
  const int64_t axis = random.Between(0, rank - 1);
  ConcatOp op{.axis = random.Spell(axis, rank)};
  const int64_t longest = shape[axis] + 1;
  const DType usual = random.Type();
  const bool mixed = random.OneIn(2);
  std::vector<Tensor> inputs;
  inputs.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    shape[axis] = random.Between(0, longest);
    const Flavor flavor = random.Pick({Flavor::kBits, Flavor::kEdges});
    inputs.push_back(random.AnyView(random.Values(mixed ? random.Type() : usual, shape, flavor)));
  }
  const auto is_uint64 = [](const Tensor& x) { return x.dtype() == DType::kUInt64; };
  if (random.OneIn(4) || (mixed && std::ranges::any_of(inputs, is_uint64))) {
    op.dtype = random.Type();
  }
  return MakeCase("", op, inputs);
}

}  // namespace tensormill::reference
