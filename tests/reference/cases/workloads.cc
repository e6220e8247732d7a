// The benchmark's workloads and some video pipelines, shrunk but with their telling sizes kept,
// since those are what the fastest paths look for.
#include <utility>

#include "tests/reference/cases/sweep.h"

namespace tensormill::reference {
namespace {

using enum DType;
using Layout = ReorderOp::Layout;

Tensor Points(int64_t count, const Dims& sizes, Random& random) {
  Tensor points(kInt64, {count, std::ssize(sizes)});
  for (int64_t i = 0, n = points.count(); i < n; ++i) {
    points.Set(i, random.Between(0, sizes[i % sizes.size()] - 1));
  }
  return points;
}

void AddSingleOps(const Sink& cases, Random& random) {
  const auto floats = [&](const Dims& shape) {
    return random.Values(kFloat32, shape, Flavor::kModerate);
  };
  const Tensor square = floats({768, 768});
  cases(MakeCase("sum-rows", ReduceOp{.axes = {1}}, {square}));
  cases(MakeCase("sum-columns", ReduceOp{.axes = {0}}, {square}));
  cases(MakeCase("argmax-rows", IndexReduceOp{.axes = {1}}, {square}));
  cases(MakeCase("transpose", ReorderOp{.arrange = ReorderOp::Permute{}}, {square}));
  cases(MakeCase("argmax-classes", IndexReduceOp{.axes = {1}}, {floats({1, 80, 8400})}));
  cases(MakeCase("argmax-mask", IndexReduceOp{.axes = {1}, .index_dtype = kUInt8},
                 {floats({2, 21, 128, 96})}));
  cases(MakeCase("to-nhwc", ReorderOp{.arrange = ReorderOp::LayoutChange{.target = Layout::kNhwc}},
                 {floats({2, 64, 56, 56})}));
  for (const int64_t channels : {3, 4}) {
    const Tensor frames = random.Values(kUInt8, {2, 180, 320, channels}, Flavor::kBits);
    cases(MakeCase("", ReduceOp{.kind = ReduceKind::kMean, .axes = {1, 2}, .dtype = kFloat32},
                   {frames}));
    cases(MakeCase("",
                   ReorderOp{.arrange = ReorderOp::LayoutChange{Layout::kNhwc, Layout::kNchw},
                             .arithmetic = ReorderOp::Affine{.divisor = {255}},
                             .dtype = kFloat32},
                   {frames}));
  }
  const ScatterOp add = {.kind = ScatterKind::kAdd};
  cases(MakeCase("scatter-points", add,
                 {floats({270, 480}), Points(200'000, {270, 480}, random), floats({200'000})}));
  cases(MakeCase("scatter-rows", add,
                 {floats({1500, 64}), Points(6000, {1500}, random), floats({6000, 64})}));
}

void AddPipelines(const Sink& cases, Random& random) {
  const Tensor frame = random.Values(kUInt8, {1, 200, 360, 3}, Flavor::kBits);
  for (const DType type : {kFloat32, kFloat16}) {
    const ReorderOp crop_to_rgb = {
        .slices = {{1, 11, 171}, {2, 37, 198}},
        .flip = {3},
        .arrange = ReorderOp::LayoutChange{Layout::kNhwc, Layout::kNchw},
        .arithmetic = ReorderOp::Affine{.divisor = {58.4, 57.1, 57.4}, .shift = {-2.1, -2, -1.8}},
        .dtype = type};
    cases(MakeCase("", crop_to_rgb, {frame}));
  }

  Case average =
      MakeCase("running-average",
               ReorderOp{.arithmetic = ReorderOp::Affine{.scale = {0.05}}, .accumulate = 0.95},
               {frame, random.Values(kFloat32, frame.shape(), Flavor::kPositive)});
  average.outputs = {{.replaces_input = 1}};
  cases(std::move(average));

  cases({.id = "histogram",
         .inputs = {Tensor(kInt32, {256}), frame, Tensor(kInt32, {}, {1})},
         .steps = {{ReorderOp{.reshape = Dims{-1, 1}}, {"in1"}, {"pixels"}},
                   {ScatterOp{.kind = ScatterKind::kAdd}, {"in0", "pixels", "in2"}}},
         .outputs = {{.replaces_input = 0}}});

  cases({.id = "motion",
         .inputs = {frame, random.Values(kUInt8, frame.shape(), Flavor::kBits),
                    Tensor(kUInt8, {}, {25})},
         .steps = {{MapOp{MapKind::kAbsDifference}, {"in0", "in1"}, {"change"}},
                   {MapOp{MapKind::kGreater}, {"change", "in2"}},
                   {ReorderOp{.reshape = Dims{10, 20, 18, 60}}},
                   {ReduceOp{.axes = {1, 3}}}}});

  cases({.id = "detections",
         .inputs = {random.Values(kFloat32, {84, 2100}, Flavor::kPositive)},
         .steps = {{ReorderOp{.slices = {{0, 4}}}},
                   {IndexReduceOp{.axes = {0}}, {}, {"class", "score"}},
                   {TopKOp{.k = 100}, {"score"}, {"best", "best_score"}},
                   {GatherOp{}, {"class", "best"}, {"best_class"}},
                   {ReorderOp{.slices = {{0, 0, 4}}, .arrange = ReorderOp::Permute{}},
                    {"in0"},
                    {"box"}},
                   {GatherOp{}, {"box", "best"}, {"best_box"}}},
         .outputs = {{"best_box"}, {"best_score"}, {"best_class"}}});

  // Two resident tensors change at once, and the old value of one is asked for too.
  for (const bool keeps_old : {false, true}) {
    const ScatterOp count = {.kind = ScatterKind::kAdd};
    Case test = {.inputs = {Tensor(kInt32, {40, 50}), Tensor(kInt32, {40, 50}, {3}),
                            Points(900, {40, 50}, random), Tensor(kInt32, {}, {1})},
                 .steps = {{count, {"in0", "in2", "in3"}, {"today"}},
                           {count, {"in1", "in2", "in3"}, {"ever"}},
                           {ReduceOp{ReduceKind::kMax}, {"ever"}, {"peak"}}},
                 .outputs = {{"today", 0}, {"ever", 1}, {"peak"}, {"today"}}};
    if (keeps_old) test.outputs.push_back({"in0"});
    cases(std::move(test));
  }
}

}  // namespace

void WorkloadCases(const Sink& cases) {
  Random random("workloads");
  AddSingleOps(cases, random);
  AddPipelines(cases, random);
}

}  // namespace tensormill::reference
