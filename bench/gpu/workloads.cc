#include "bench/gpu/workloads.h"

#include <utility>

namespace tensormill::bench {
namespace {

using enum DType;
using Answer = Workload::Answer;

constexpr int64_t kFloatBound = 2000;

std::function<HostTensors()> OneInput(DType dtype, const Dims& shape) {
  return [=] {
    return HostTensors{RandomTensor({dtype, shape}, {dtype == kUInt8 ? 256 : kFloatBound})};
  };
}

// The input as (outer, length, inner), reduced over the middle.
struct Lines {
  double At(const HostTensor& x, int64_t output, int64_t step) const {
    return x[(output / inner * length + step) * inner + output % inner];
  }

  int64_t length;
  int64_t inner;
};

Workload Total(std::string name, DType dtype, const Dims& shape, const ReduceOp& op, Lines lines) {
  const double divisor = op.kind == ReduceKind::kMean ? static_cast<double>(lines.length) : 1;
  return {std::move(name), op, OneInput(dtype, shape), [=](const HostTensors& in) -> Answer {
            return [=, &in](int64_t i) {
              double sum = 0;
              for (int64_t step = 0; step < lines.length; ++step) sum += lines.At(in[0], i, step);
              return sum / divisor;
            };
          }};
}

Workload ArgMax(std::string name, const Dims& shape, Lines lines) {
  return {std::move(name), IndexReduceOp{.axes = {1}}, OneInput(kFloat32, shape),
          [=](const HostTensors& in) -> Answer {
            return [=, &in](int64_t i) {
              int64_t best = 0;
              for (int64_t step = 1; step < lines.length; ++step) {
                if (lines.At(in[0], i, step) > lines.At(in[0], i, best)) best = step;
              }
              return static_cast<double>(best);
            };
          }};
}

// Swaps the last two of (outer, lines.length, lines.inner).
Workload Transpose(std::string name, DType dtype, const Dims& shape, const Dims& axes,
                   Lines lines) {
  const double divisor = dtype == kUInt8 ? 255 : 1;
  ReorderOp op{.arrange = ReorderOp::Permute{axes}, .dtype = kFloat32};
  if (divisor != 1) op.arithmetic = ReorderOp::Affine{.divisor = {divisor}};
  return {std::move(name), op, OneInput(dtype, shape), [=](const HostTensors& in) -> Answer {
            return [=, &in](int64_t i) {
              return lines.At(in[0], i / lines.length, i % lines.length) / divisor;
            };
          }};
}

// `count` updates, each indexing the first `components` axes of `shape`.
Workload ScatterAdd(const std::string& name, bool unordered, const Dims& shape, int components,
                    int64_t count) {
  const Dims indexed(shape.begin(), shape.begin() + components);
  const int64_t row = components == 1 ? shape[1] : 1;
  const auto make_inputs = [=] {
    return HostTensors{
        RandomTensor({kFloat32, shape}, {kFloatBound}),
        RandomTensor({kInt64, {count, components}}, indexed),
        RandomTensor({kFloat32, row == 1 ? Dims{count} : Dims{count, row}}, {kFloatBound})};
  };
  const auto solve = [=](const HostTensors& in) -> Answer {
    std::vector<double> sums(in[0].type.count());
    for (int64_t update = 0; update < count; ++update) {
      int64_t slot = 0;
      for (int c = 0; c < components; ++c) {
        slot = slot * shape[c] + static_cast<int64_t>(in[1][update * components + c]);
      }
      for (int64_t j = 0; j < row; ++j) sums[slot * row + j] += in[2][update * row + j];
    }
    return [&in, sums = std::move(sums)](int64_t i) { return in[0][i] + sums[i]; };
  };
  return {name + (unordered ? ", unordered" : ", deterministic"),
          ScatterOp{.kind = ScatterKind::kAdd, .unordered = unordered}, make_inputs, solve};
}

}  // namespace

HostTensor RandomTensor(const TensorType& type, const Dims& bounds) {
  HostTensor tensor{type, std::vector<char>(type.bytes())};
  uint64_t state = type.bytes();
  size_t next = 0;
  for (int64_t i = 0, count = type.count(); i < count; ++i) {
    state = state * 6364136223846793005 + 1442695040888963407;
    StoreAs(type.dtype, tensor.bytes.data(), i, (state >> 32) * bounds[next] >> 32);
    next = next + 1 == bounds.size() ? 0 : next + 1;
  }
  return tensor;
}

std::vector<Workload> Workloads() {
  const Dims square{8192, 8192};
  std::vector<Workload> all = {
      Total("sum f32 8192×8192, axis 1", kFloat32, square, {.axes = {1}}, {8192, 1}),
      Total("sum f32 8192×8192, axis 0", kFloat32, square, {.axes = {0}}, {8192, 8192}),
      ArgMax("argmax f32 8192×8192, axis 1", square, {8192, 1}),
      ArgMax("argmax f32 64×80×8400, axis 1", {64, 80, 8400}, {80, 8400}),
      ArgMax("argmax f32 8×21×512×512, axis 1", {8, 21, 512, 512}, {21, 512 * 512}),
      Total("mean u8 32×1080×1920×3 to f32, per image and channel", kUInt8, {32, 1080, 1920, 3},
            {.kind = ReduceKind::kMean, .axes = {1, 2}, .dtype = kFloat32}, {1080 * 1920, 3}),
      Transpose("transpose f32 8192×8192", kFloat32, square, {1, 0}, {8192, 8192}),
      Transpose("nhwc u8 to nchw f32 / 255, 64×640×640×3", kUInt8, {64, 640, 640, 3}, {0, 3, 1, 2},
                {640 * 640, 3}),
      Transpose("nchw to nhwc f32 256×64×56×56", kFloat32, {256, 64, 56, 56}, {0, 2, 3, 1},
                {64, 56 * 56}),
  };
  for (const bool unordered : {true, false}) {
    all.push_back(ScatterAdd("ScatterND add, 16M random points into 1080×1920", unordered,
                             {1080, 1920}, 2, 1 << 24));
    all.push_back(
        ScatterAdd("scatter add, 1M rows of 64 into 200k", unordered, {200'000, 64}, 1, 1 << 20));
  }
  return all;
}

}  // namespace tensormill::bench
