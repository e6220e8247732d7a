// Matmul. Most cases hold small whole numbers, whose sums are exact, so one lost term shows.
#include <algorithm>
#include <cmath>

#include "tests/reference/cases/random_cases.h"
#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

struct ProductSizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Dims a_batches;
  Dims b_batches;
};

std::vector<Tensor> FactorsOf(const MatmulOp& op, const ProductSizes& sizes, DType a, DType b,
                              Flavor flavor, Random& random) {
  const auto matrix = [](int64_t height, int64_t width, bool transposed) {
    return transposed ? Dims{width, height} : Dims{height, width};
  };
  const Dims a_shape = Join(sizes.a_batches, matrix(sizes.rows, sizes.depth, op.transpose_a));
  const Dims b_shape = Join(sizes.b_batches, matrix(sizes.depth, sizes.columns, op.transpose_b));
  return {random.Values(a, a_shape, flavor), random.Values(b, b_shape, flavor)};
}

void AddWrittenProducts(const Sink& cases) {
  using enum DType;
  const auto add = [&](const char* id, const MatmulOp& op, const Tensor& a, const Tensor& b,
                       const Tensor& answer) {
    cases(Answered(MakeCase(id, op, {a, b}), {answer}));
  };
  const Tensor wide(kFloat32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor vector(kFloat32, {3}, {1, 0, -2});
  add("gram", {.transpose_b = true}, wide, wide, {kFloat32, {2, 2}, {14, 32, 32, 77}});
  add("matrix_vector", {}, wide, vector, {kFloat32, {2}, {-5, -8}});
  add("vector_matrix", {.transpose_b = true}, vector, wide, {kFloat32, {2}, {-5, -8}});
  add("dot", {}, vector, vector, {kFloat32, {}, {5}});
  add("no_terms", {}, {kFloat32, {2, 0}}, {kFloat32, {0, 3}}, {kFloat32, {2, 3}});
  add("no_rows", {}, {kFloat32, {0, 2}}, wide, {kFloat32, {0, 3}});
  add("mask", {}, {kBool, {2}, {0, 1}}, wide, {kFloat32, {3}, {4, 5, 6}});
  add("zero_times_infinity", {}, vector, {kFloat32, {3}, {1, kInf, 1}}, {kFloat32, {}, {kNan}});
  add("bools_count", {}, {kBool, {3}, {1}}, {kBool, {3}, {1}}, {kInt64, {}, {3}});
  const Tensor bytes(kUInt8, {2}, {255});
  add("bytes_widen", {}, bytes, bytes, {kUInt64, {}, {130'050}});
  add("bytes_wrap", {.dtype = kUInt8}, bytes, bytes, {kUInt8, {}, {2}});
  add("negatives_wrap", {.dtype = kUInt32}, {kInt8, {2}, {-1}}, bytes,
      {kUInt32, {}, {0x1p32 - 510}});
  // These two sums are odd, and just too large for float32 and float64.
  const Tensor many(kUInt8, {259}, {255});
  add("past_float32", {}, many, many, {kUInt64, {}, {16'841'475}});
  const Tensor large(kInt32, {1}, {0x1p27 + 1});
  add("past_float64", {}, large, large, {kInt64, {}, {0x1p54L + 0x1p28L + 1}});
  add("halves_add_as_floats", {}, {kFloat16, {4096}, {1}}, {kFloat16, {4096}, {1}},
      {kFloat16, {}, {4096}});
  // TF32 and bfloat16 would lose the last bit of the factor.
  add("all_of_float32", {}, {kFloat32, {40, 32}, {1 + 0x1p-18}}, {kFloat32, {32, 40}, {1}},
      {kFloat32, {40, 40}, {32 + 0x1p-13}});
}

// Each factor in both layouts.
void AddProducts(const Sink& cases, const ProductSizes& sizes, DType a, DType b, Random& random) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      const MatmulOp op = {transpose_a, transpose_b};
      cases(MakeCase("", op, FactorsOf(op, sizes, a, b, Flavor::kTies, random)));
    }
  }
}

}  // namespace

void ProductCases(const Sink& cases) {
  using enum DType;
  AddWrittenProducts(cases);
  Random random("products");
  // Below, at and above the tiles of each way to multiply, and sums that are cut into parts.
  const std::vector<ProductSizes> sizes = {
      {1, 15, 33},    {1, 16, 128},   {1, 300, 129}, {1, 20, 2100},  {2, 17, 31},    {3, 33, 50},
      {4, 8, 48},     {7, 65, 25},    {8, 128, 36},  {9, 20, 260},   {20, 32, 516},  {24, 40, 60},
      {25, 40, 60},   {33, 16, 255},  {64, 24, 256}, {60, 36, 500},  {65, 17, 63},   {128, 16, 128},
      {127, 33, 257}, {300, 20, 124}, {300, 3, 3},   {131, 50, 5},   {600, 20, 20},  {90, 36, 1},
      {40, 1, 70},    {26, 520, 28},  {2, 4100, 5},  {1, 40'000, 1}, {2, 16'385, 3}, {50, 520, 61},
      {250, 21, 64},  {1, 2500, 19},  {1, 5000, 33}};
  const std::vector<ProductSizes> batched = {{4, 4, 4, {70}, {70}},   {1, 64, 48, {5}, {5}},
                                             {3, 20, 9, {2, 1}, {3}}, {30, 20, 40, {3}, {}},
                                             {30, 20, 40, {}, {3}},   {12, 20, 1, {}, {4}}};
  for (const ProductSizes& each : batched) AddProducts(cases, each, kFloat32, kFloat32, random);
  for (const ProductSizes& each : sizes) AddProducts(cases, each, kFloat32, kFloat32, random);
  for (const auto& [a, b] : {std::pair{kFloat32, kFloat16},
                             {kBFloat16, kBFloat16},
                             {kFloat32, kInt8},
                             {kBool, kFloat32},
                             {kFloat64, kFloat64},
                             {kInt64, kInt16}}) {
    for (const ProductSizes& each :
         {ProductSizes{1, 132, 260}, {5, 530, 7}, {36, 20, 68}, {45, 19, 3}, {1, 9000, 2}}) {
      AddProducts(cases, each, a, b, random);
    }
  }
  for (const DType a : kAllTypes) {
    for (const DType b : kAllTypes) {
      cases(MakeCase("", MatmulOp{}, FactorsOf({}, {2, 19, 3}, a, b, Flavor::kModerate, random)));
    }
  }
  const MatmulOp search = {.transpose_b = true};
  cases(MakeCase("converted_in_blocks", search,
                 FactorsOf(search, {30, 600, 140}, kFloat16, kFloat16, Flavor::kTies, random)));

  cases(MakeCase("gallery", search,
                 FactorsOf(search, {29, 256, 601}, kFloat32, kFloat32, Flavor::kTies, random)));

  // NaN and infinities reach their own row or column, and no other.
  for (const ProductSizes& each : {ProductSizes{3, 21, 37}, {37, 21, 41}}) {
    for (const bool transpose_b : {false, true}) {
      const MatmulOp op = {.transpose_b = transpose_b};
      std::vector<Tensor> inputs = FactorsOf(op, each, kFloat32, kFloat32, Flavor::kTies, random);
      inputs[0].Set(18, kInf);
      random.AddSpecials(inputs[1], 8);
      cases(MakeCase("", op, inputs));
    }
  }
  // A running float32 total of the longer would be 0.3% off. With many results, the CPU does not
  // share out the depth.
  for (const int64_t batches : {1, 17}) {
    const Tensor tenths = Tensor::Fill(kFloat32, {batches, 1, batches == 1 ? kLong : 17'000}, 0.1);
    const Tensor ones = Tensor(kFloat32, {batches, 1, 1}, {1}).Broadcast(tenths.shape());
    cases(MakeCase("", search, {tenths, ones}));
  }
}

Case RandomMatmul(Random& random) {
  const DType a = random.OneIn(2) ? DType::kFloat32 : random.Type();
  const DType b = random.OneIn(2) ? a : random.Type();
  MatmulOp op = {random.OneIn(3), random.OneIn(2)};
  if (random.OneIn(4)) {
    const bool floats = IsFloat(a) || IsFloat(b) || random.OneIn(3);
    op.dtype = floats ? random.Pick(kFloatTypes) : random.Pick(kIntegerTypes);
  }

  const Dims batches = random.Shape(random.OneIn(2) ? 0 : random.Between(1, kMaxRank - 2), 12);
  const Dims matrix = random.Shape(
      3, std::min<int64_t>(20 * random.Budget(), 400'000) / std::max<int64_t>(Product(batches), 1));
  ProductSizes sizes = {matrix[0], matrix[1], matrix[2], batches, batches};
  for (Dims* own : {&sizes.a_batches, &sizes.b_batches}) {
    if (random.OneIn(4)) own->erase(own->begin(), own->begin() + random.Between(0, own->size()));
    for (int64_t& size : *own) size = random.OneIn(4) ? 1 : size;
  }
  std::vector<Tensor> inputs =
      FactorsOf(op, sizes, a, b, random.OneIn(2) ? Flavor::kTies : Flavor::kModerate, random);
  for (const int input : {0, 1}) {
    Tensor& x = inputs[input];
    if (random.OneIn(8)) {
      x = random.Values(x.dtype(), {sizes.depth}, Flavor::kTies);
      (input == 0 ? op.transpose_a : op.transpose_b) = false;
    }
    if (random.OneIn(10)) random.AddSpecials(x, 2);
    x = random.AnyView(x);
  }
  return MakeCase("", op, inputs);
}

}  // namespace tensormill::reference
