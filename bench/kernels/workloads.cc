#include "bench/kernels/workloads.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/convert.h"

namespace tensormill::bench {
namespace {

using enum DType;
using Layout = ReorderOp::Layout;

reference::Tensor MakeTensor(const Input& input, std::mt19937_64& random) {
  reference::Tensor tensor(input.dtype, input.shape);
  void* data = tensor.memory().data();
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    if (!input.bounds.empty()) {
      StoreAs(input.dtype, data, i, random() % input.bounds[i % input.bounds.size()]);
    } else if (IsFloat(input.dtype)) {
      StoreAs(input.dtype, data, i, static_cast<float>(random() >> 40) * 0x1p-23F - 1);
    } else {
      StoreAs(input.dtype, data, i, random());
    }
  }
  for (int axis = 0; axis < std::ssize(input.steps); ++axis) {
    tensor = tensor.Slice(axis, 0, input.shape[axis] / input.steps[axis], input.steps[axis]);
  }
  return input.permutation.empty() ? tensor : tensor.Permute(input.permutation);
}

ReorderOp Permute(const Dims& axes) { return {.arrange = ReorderOp::Permute{axes}}; }

ReorderOp Change(Layout source, Layout target) {
  return {.arrange = ReorderOp::LayoutChange{source, target}};
}

ReorderOp Scaled(ReorderOp op, const ReorderOp::Affine& affine, DType dtype) {
  op.arithmetic = affine;
  op.dtype = dtype;
  return op;
}

class Sweep {
 public:
  // The name is completed with the first input's type and shape.
  void Add(const std::string& what, const Op& op, const std::vector<Input>& inputs) {
    const Input& x = inputs[0];
    std::string name =
        absl::StrCat(what, ", ", DTypeName(x.dtype), " ", absl::StrJoin(x.shape, "×"));
    if (!x.steps.empty()) absl::StrAppend(&name, " in steps of ", ToString(x.steps));
    if (!x.permutation.empty()) absl::StrAppend(&name, " permuted ", ToString(x.permutation));
    workloads.push_back({name, op, inputs});
  }

  void AddReductions(const Input& x, const Dims& axes) {
    const std::string over = absl::StrCat(" over ", ToString(axes));
    const DType total = x.dtype == kUInt8 ? kUInt32 : x.dtype;
    Add("sum" + over, ReduceOp{.axes = axes, .dtype = total}, {x});
    Add("argmax" + over, IndexReduceOp{.axes = axes}, {x});
  }

  void AddPermutation(const Input& x, const Dims& axes) {
    Add("permute " + ToString(axes), Permute(axes), {x});
  }

  void AddTopK(const Input& x, int64_t k, int64_t axis) {
    Add(absl::StrCat("top ", k, " on axis ", axis), TopKOp{.k = k, .axis = axis}, {x});
  }

  void AddGather(const Input& x, int64_t axis, int64_t count) {
    Add(absl::StrCat("gather ", count, " on axis ", axis), GatherOp{.axis = axis},
        {x, {kInt64, {count}, {x.shape[axis]}}});
  }

  void AddScatter(const char* what, ScatterKind kind, const Input& x, int64_t count,
                  int64_t bound) {
    Dims updates = x.shape;
    updates[0] = count;
    Add(absl::StrCat("scatter ", what, " ", count, " among ", bound), ScatterOp{.kind = kind},
        {x, {kInt64, {count, 1}, {bound}}, {x.dtype, updates}});
  }

  std::vector<Workload> workloads;
};

void SweepReductions(Sweep& sweep) {
  for (const int64_t inner : {2, 3, 5, 7, 21, 40, 101}) {
    sweep.AddReductions({kFloat32, {2000003 / inner, inner}}, {0});
    sweep.AddReductions({kFloat32, {2000003 / inner, inner}}, {1});
  }
  for (const DType type : {kFloat16, kBFloat16, kUInt8, kInt64}) {
    sweep.AddReductions({type, {1499, 2003}}, {0});
    sweep.AddReductions({type, {1499, 2003}}, {1});
    sweep.AddReductions({type, {1000003, 3}}, {1});
  }
  sweep.AddReductions({kFloat32, {4000037}}, {0});
  sweep.AddReductions({kFloat32, {60013, 5, 7}}, {1});
  sweep.AddReductions({kFloat32, {211, 97, 101}}, {0, 2});
  sweep.AddReductions({kFloat32, {20011, 31, 3}}, {0, 2});
  sweep.AddReductions({kFloat32, {1499, 2003}, {}, {1, 2}}, {1});
  sweep.AddReductions({kFloat32, {1499, 2003}, {}, {}, {1, 0}}, {0, 1});
  for (const int64_t axis : {0, 1}) {
    const std::string over = absl::StrCat(" over [", axis, "]");
    const Input x{kFloat32, {1499, 2003}};
    sweep.Add("max" + over, ReduceOp{ReduceKind::kMax, {axis}}, {x});
    sweep.Add("L2" + over, ReduceOp{ReduceKind::kL2, {axis}}, {x});
    sweep.Add("log-sum-exp" + over, ReduceOp{ReduceKind::kLogSumExp, {axis}}, {x});
  }
  sweep.AddTopK({kFloat32, {2003, 1000}}, 5, 1);
  sweep.AddTopK({kFloat32, {64, 50257}}, 50, 1);
  sweep.AddTopK({kFloat16, {64, 50257}}, 50, 1);
  sweep.AddTopK({kFloat32, {4000037}}, 1000, 0);
  sweep.AddTopK({kFloat32, {300007, 7}}, 2, 1);
  sweep.AddTopK({kFloat32, {80, 25200}}, 3, 0);
  sweep.AddTopK({kFloat32, {3001, 701}}, 10, 0);
  sweep.AddTopK({kFloat32, {500, 1009}}, 1009, 1);
  sweep.AddTopK({kUInt8, {1499, 2003}}, 10, 1);
  sweep.AddTopK({kInt64, {499, 2003}}, 10, 1);
}

void SweepMoves(Sweep& sweep) {
  for (const DType type : {kUInt8, kFloat32}) {
    for (const int64_t inner : {2, 3, 5, 7}) {
      sweep.AddPermutation({type, {3000017 / inner, inner}}, {1, 0});
      sweep.AddPermutation({type, {inner, 3000017 / inner}}, {1, 0});
    }
    sweep.AddPermutation({type, {1080, 1920, 3}}, {1, 0, 2});
    sweep.Add("flip [2]", ReorderOp{.flip = {2}}, {{type, {1080, 1920, 3}}});
    sweep.Add("flip [1]", ReorderOp{.flip = {1}}, {{type, {1080, 1920, 3}}});
    sweep.Add("copy", ReorderOp{}, {{type, {2160, 1920}, {}, {2, 2}}});
  }
  for (const DType type : {kUInt8, kFloat16, kFloat32, kInt64}) {
    sweep.AddPermutation({type, {1499, 2003}}, {1, 0});
  }
  sweep.AddPermutation({kFloat32, {13, 17, 19, 23, 29}}, {3, 0, 4, 2, 1});
  sweep.AddPermutation({kFloat32, {8, 512, 12, 64}}, {0, 2, 1, 3});
  sweep.AddPermutation({kFloat32, {200003, 3, 3}}, {0, 2, 1});
  sweep.AddPermutation({kFloat16, {200003, 3, 7}}, {0, 2, 1});
  for (const int64_t batch : {4, 32}) {
    sweep.Add("nchw to nChw8c", Change(Layout::kNchw, Layout::kNchw8c),
              {{kFloat32, {batch, 64, 56, 56}}});
    sweep.Add("nchw to nChw16c", Change(Layout::kNchw, Layout::kNchw16c),
              {{kFloat32, {batch, 64, 56, 56}}});
    sweep.Add("nhwc to nChw16c", Change(Layout::kNhwc, Layout::kNchw16c),
              {{kFloat32, {batch, 56, 56, 64}}});
    sweep.Add("nChw16c to nchw", Change(Layout::kNchw16c, Layout::kNchw),
              {{kFloat32, {batch, 4, 56, 56, 16}}});
  }
  const ReorderOp::Affine normalize{.scale = {0.017, 0.018, 0.019}, .shift = {-2.1, -2.0, -1.8}};
  const Input frame{kUInt8, {1, 720, 1280, 3}};
  sweep.Add("normalize to nchw float16",
            Scaled(Change(Layout::kNhwc, Layout::kNchw), normalize, kFloat16), {frame});
  sweep.Add("normalize to float32", Scaled({.channel_axis = 3}, normalize, kFloat32), {frame});
  sweep.Add("nchw to nhwc uint8",
            Scaled(Change(Layout::kNchw, Layout::kNhwc), {.scale = {255}}, kUInt8),
            {{kFloat32, {1, 3, 720, 1280}}});
  sweep.Add("quantize", ReorderOp{.arithmetic = ReorderOp::Quantize{}},
            {{kFloat32, {3000017}}, {kFloat32, {}}});
  for (const DType type : {kFloat16, kBFloat16, kInt32, kFloat64}) {
    sweep.Add(absl::StrCat("cast to ", DTypeName(type)), ReorderOp{.dtype = type},
              {{kFloat32, {3000017}}});
  }
}

void SweepMaps(Sweep& sweep) {
  for (const DType type : {kUInt8, kFloat16, kFloat32, kInt64}) {
    const Input x{type, {1000003, 3}};
    sweep.Add("add", MapOp{MapKind::kAdd}, {x, x});
    sweep.Add("greater than a scalar", MapOp{MapKind::kGreater}, {x, {type, {}}});
    sweep.Add("multiply by a row", MapOp{MapKind::kMultiply}, {x, {type, {3}}});
    sweep.Add("subtract a column", MapOp{MapKind::kSubtract}, {x, {type, {1000003, 1}}});
  }
  sweep.Add("add a transpose", MapOp{MapKind::kAdd},
            {{kFloat32, {1499, 2003}}, {kFloat32, {2003, 1499}, {}, {}, {1, 0}}});
}

void SweepIndexing(Sweep& sweep) {
  sweep.AddGather({kFloat32, {1000003}}, 0, 1000003);
  sweep.AddGather({kUInt8, {256}}, 0, 2000003);
  sweep.AddGather({kFloat32, {300007, 3}}, 0, 500009);
  sweep.AddGather({kFloat16, {30011, 256}}, 0, 20011);
  sweep.AddGather({kFloat32, {1499, 2003}}, 1, 1009);
  sweep.AddGather({kUInt8, {2000003, 4}}, 1, 3);
  sweep.Add("gather elements on axis 1", GatherOp{GatherOp::Mode::kElements, 1},
            {{kFloat32, {1009, 1013}}, {kInt64, {1009, 1013}, {1013}}});
  for (const DType type : {kFloat16, kFloat32, kInt64}) {
    sweep.AddScatter("add", ScatterKind::kAdd, {type, {256}}, 1000003, 256);
    sweep.AddScatter("add", ScatterKind::kAdd, {type, {1000003}}, 1000003, 1);
    sweep.AddScatter("max", ScatterKind::kMax, {type, {100003, 5}}, 300007, 100003);
  }
  sweep.AddScatter("none", ScatterKind::kNone, {kUInt8, {2000003}}, 1000003, 2000003);
  sweep.AddScatter("add", ScatterKind::kAdd, {kFloat32, {10007, 64}}, 50021, 1);
}

}  // namespace

reference::Case Workload::MakeCase() const {
  std::mt19937_64 random(inputs.size());
  std::vector<reference::Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Input& input : inputs) tensors.push_back(MakeTensor(input, random));
  reference::Case made = reference::MakeCase(name, op, tensors);
  if (std::holds_alternative<IndexReduceOp>(op)) made.outputs = {{}};
  return made;
}

std::vector<Workload> MainWorkloads() {
  const Input square{kFloat32, {4096, 4096}};
  const IndexReduceOp argmax{.axes = {1}};
  const ScatterOp add{.kind = ScatterKind::kAdd};
  return {
      {"sum f32 4096×4096, axis 1", ReduceOp{.axes = {1}}, {square}},
      {"sum f32 4096×4096, axis 0", ReduceOp{.axes = {0}}, {square}},
      {"argmax f32 4096×4096, axis 1", argmax, {square}},
      {"argmax f32 1×80×8400, axis 1", argmax, {{kFloat32, {1, 80, 8400}}}},
      {"argmax f32 1×21×512×512, axis 1", argmax, {{kFloat32, {1, 21, 512, 512}}}},
      {"mean u8 1080×1920×3 to f32, per channel",
       ReduceOp{.kind = ReduceKind::kMean, .axes = {0, 1}, .dtype = kFloat32},
       {{kUInt8, {1080, 1920, 3}}}},
      {"transpose f32 4096×4096", Permute({1, 0}), {square}},
      {"nhwc u8 to nchw f32 / 255, 1×640×640×3",
       Scaled(Permute({0, 3, 1, 2}), {.divisor = {255}}, kFloat32),
       {{kUInt8, {1, 640, 640, 3}}}},
      {"nchw to nhwc f32 32×64×56×56", Permute({0, 2, 3, 1}), {{kFloat32, {32, 64, 56, 56}}}},
      {"ScatterND add, 1M random points into 1080×1920",
       add,
       {{kFloat32, {1080, 1920}}, {kInt64, {1000000, 2}, {1080, 1920}}, {kFloat32, {1000000}}}},
      {"ScatterND add, 200k rows of 64 into 50k",
       add,
       {{kFloat32, {50000, 64}}, {kInt64, {200000, 1}, {50000}}, {kFloat32, {200000, 64}}}},
  };
}

std::vector<Workload> SweepWorkloads() {
  Sweep sweep;
  SweepReductions(sweep);
  SweepMoves(sweep);
  SweepMaps(sweep);
  SweepIndexing(sweep);
  return sweep.workloads;
}

}  // namespace tensormill::bench
