// Connected components.
#include <functional>

#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"
#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

Tensor DrawnMask(const Dims& shape, const std::function<bool(int64_t y, int64_t x)>& is_set) {
  Tensor mask(DType::kUInt8, shape);
  const int64_t width = shape.back();
  for (int64_t i = 0; i < mask.count(); ++i) mask.Set(i, is_set(i / width, i % width) ? 128 : 0);
  return mask;
}

Case BothConnectivities(const Tensor& mask, int64_t max_total) {
  return MakeCaseOfEach("", {ComponentsOp{max_total, 0, 4}, ComponentsOp{max_total, 0, 8}}, {mask});
}

}  // namespace

void ComponentCases(const Sink& cases) {
  using enum DType;
  // Of the two with three elements, the one that starts first ends last, and reaches further left.
  const Tensor tied(kFloat32, {3, 6},
                    {0, 0, 1, 0, 1, 1,     //
                     0, 1, 0, 0, -0.0, 1,  //
                     kNan, 0, 0, 2, 0, 0});
  cases(Answered(MakeCase("", ComponentsOp{4}, {tied}),
                 {Tensor(kInt32, {4, 4}, {0, 0, 3, 3, 4, 0, 6, 2, 3, 2, 4, 3, 0, 0, 0, 0}),
                  Tensor(kInt32, {4}, {3, 3, 1, 0}), Tensor(kInt64, {}, {3})}));

  Random random("components");
  for (const int64_t width : {1, 2, 63, 64, 65, 127, 128, 129}) {
    const Dims shape = {9, width};
    cases(BothConnectivities(DrawnMask(shape, [](int64_t, int64_t) { return true; }), 2));
    cases(
        BothConnectivities(DrawnMask(shape, [&](int64_t, int64_t) { return random.OneIn(2); }), 9));
    // The most regions that there can be, and combs whose teeth join above and below.
    const Tensor board = DrawnMask(shape, [](int64_t y, int64_t x) { return (x + y) % 2 == 0; });
    for (const int64_t max_total : {3, 600}) cases(BothConnectivities(board, max_total));
    for (const int64_t back : {0, 8}) {
      const auto comb = [&](int64_t y, int64_t x) { return y == back || x % 2 == 0; };
      cases(BothConnectivities(DrawnMask(shape, comb), 2));
    }
  }
  const auto speckled = [&](int64_t, int64_t) { return random.Between(0, 99) < 45; };
  cases(MakeCase("", ComponentsOp{20}, {DrawnMask({11, 150, 250}, speckled)}));
  for (const Dims& shape : {Dims{0, 5}, Dims{2, 5, 0}, Dims{0, 5, 5}}) {
    cases(BothConnectivities(Tensor(kBool, shape), 3));
  }
  for (const char* only : {"boxes", "areas", "count"}) {
    Case test = MakeCase("", ComponentsOp{4}, {tied});
    test.steps[0].outputs = {"boxes", "areas", "count"};
    test.outputs = {{only}};
    cases(test);
  }
}

Case RandomComponents(Random& random) {
  Dims shape = random.Shape(random.OneIn(3) ? static_cast<int>(random.Between(1, 6)) : 0, 6);
  shape.push_back(random.Between(1, 24));
  shape.push_back(random.Between(1, random.OneIn(2) ? 24 : 150));
  Tensor mask = random.Values(random.Type(), shape, random.Pick({Flavor::kBits, Flavor::kEdges}));
  const int64_t percent_cleared = random.Between(0, 100);
  for (int64_t i = 0; i < mask.count(); ++i) {
    if (random.Between(0, 99) < percent_cleared) mask.Set(i, 0);
  }
  const ComponentsOp op{random.Between(1, random.OneIn(2) ? 5 : 200),
                        random.OneIn(3) ? random.Between(1, 6) : 0, random.Pick({4, 8})};
  return MakeCase("", op, {random.AnyView(mask)});
}

}  // namespace tensormill::reference
