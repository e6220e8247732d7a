#include "tests/reference/cases/families.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random_cases.h"

namespace tensormill::reference {
namespace {

Family Fixed(const std::string& name, void (*make)(const Sink&), bool huge = false) {
  const auto make_with_ids = [=](const Sink& sink) {
    int number = 0;
    make([&](Case test) {
      test.id = absl::StrCat(name, "/", test.id.empty() ? absl::StrCat(number++) : test.id);
      sink(std::move(test));
    });
  };
  return {.name = name, .make = make_with_ids, .huge = huge};
}

}  // namespace

Family ListedFamily() {
  return Fixed("listed", [](const Sink& cases) {
    ReportedCases(cases);
    ContractCases(cases);
  });
}

std::vector<Family> FixedFamilies() {
  return {ListedFamily(),
          Fixed("exact_sums", ExactSumCases),
          Fixed("long_sums", LongSumCases),
          Fixed("float_ranges", FloatRangeCases),
          Fixed("integer_ranges", IntegerRangeCases),
          Fixed("empty", EmptyCases),
          Fixed("needles", NeedleCases),
          Fixed("conditions", ConditionCases),
          Fixed("top_k", TopKCases),
          Fixed("collisions", CollisionCases),
          Fixed("gathers", GatherCases),
          Fixed("bad_indices", BadIndexCases),
          Fixed("slices", SliceCases),
          Fixed("transposes", TransposeCases),
          Fixed("layouts", LayoutCases),
          Fixed("casts", CastCases),
          Fixed("quantization", QuantizeCases),
          Fixed("maps", MapCases),
          Fixed("video", VideoCases),
          Fixed("formulas", FormulaCases),
          Fixed("concat", ConcatCases),
          Fixed("softmax", SoftmaxCases),
          Fixed("products", ProductCases),
          Fixed("filters", FilterCases),
          Fixed("components", ComponentCases),
          Fixed("workloads", WorkloadCases),
          Fixed("huge_reductions", HugeReductionCases, /*huge=*/true),
          Fixed("huge_moves", HugeMoveCases, /*huge=*/true),
          Fixed("huge_slots", HugeSlotCases, /*huge=*/true)};
}

std::vector<Family> RandomFamilies(uint64_t seed, int percent) {
  const auto family = [=](const char* op, int count, Case (*make_one)(Random&)) {
    const std::string name = absl::StrCat("random_", op, "_seed", seed);
    const auto make = [=](const Sink& sink) {
      for (int i = 0; i < count * percent / 100; ++i) {
        std::string id = absl::StrCat(name, "/", i);
        Random random(id);
        Case test = make_one(random);
        test.id = std::move(id);
        sink(std::move(test));
      }
    };
    return Family{.name = name, .make = make, .seed = seed};
  };
  return {family("reduce", 2000, RandomReduce),
          family("index_reduce", 1500, RandomIndexReduce),
          family("top_k", 400, RandomTopK),
          family("scatter", 1000, RandomScatter),
          family("gather", 500, RandomGather),
          family("reorder", 2000, RandomReorder),
          family("map", 1000, RandomMap),
          family("image", 400, RandomImage),
          family("nms", 300, RandomNms),
          family("crowd", 40, RandomCrowd),
          family("unary", 500, RandomUnary),
          family("where", 200, RandomWhere),
          family("resize", 200, RandomResize),
          family("concat", 200, RandomConcat),
          family("softmax", 200, RandomSoftmax),
          family("matmul", 200, RandomMatmul),
          family("blur", 200, RandomBlur),
          family("morphology", 200, RandomMorphology),
          family("components", 200, RandomComponents),
          family("program", 400, RandomProgram)};
}

}  // namespace tensormill::reference
