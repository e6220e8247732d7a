// Small requests, each aimed at a kind of fault that users reported in another library. The sweeps
// beside this file widen each to its whole kind, and huge.cc holds those of 2 GiB.
#include <limits>
#include <string>
#include <utility>

#include "tests/reference/cases/fixed_cases.h"

namespace tensormill::reference {
namespace {

using enum DType;

struct Report {
  const char* id;
  const char* thread;  // on GitHub
  Op op;
  std::vector<Tensor> inputs;
  std::vector<Tensor> answer;
  double tolerance = 0;
  const char* error = "";
};

void Add(const Sink& cases, const Report& report) {
  Case test = MakeCase(report.id, report.op, report.inputs);
  test.source = std::string("https://github.com/") + report.thread;
  test.literal = report.answer;
  test.literal_tolerance = report.tolerance;
  test.literal_error = report.error;
  cases(std::move(test));
}

void AddReductions(const Sink& cases) {
  using enum ReduceKind;
  // Partial sums held in half precision overflow though the total fits.
  Add(cases, {"sum-f16-partial-overflow",
              "pytorch/pytorch/issues/2391",
              ReduceOp{kSum, {0}},
              {Tensor(kFloat16, {4, 2}, {49984, 1, 49984, 2, -49984, 3, -49984, 4})},
              {Tensor(kFloat16, {2}, {0, 10})}});
  // A long float32 sum of one constant drifts far from the true total.
  Add(cases, {"sum-f32-drift",
              "microsoft/onnxruntime/issues/28450",
              ReduceOp{kSum, {0}},
              {Tensor(kFloat32, {1'000'000, 2}, {0.1})},
              {Tensor(kFloat32, {2}, {100'000})},
              1e-5});
  // Integers reduced by way of float32 lose low bits.
  Add(cases, {"sum-int32-through-float",
              "microsoft/onnxruntime/pull/2096",
              ReduceOp{.kind = kSum, .dtype = kInt32},
              {Tensor(kInt32, {3}, {16777217, 2, 2})},
              {Tensor(kInt32, {}, {16777221})}});
  // An integer L2 norm comes out negative.
  Add(cases, {"l2-int32-negative",
              "microsoft/onnxruntime/pull/28681",
              ReduceOp{.kind = kL2, .dtype = kInt32},
              {Tensor(kInt32, {2}, {30000, 40000})},
              {Tensor(kInt32, {}, {50000})}});
  // A 64-bit comparison built from 32-bit ones takes the low word as signed.
  Add(cases, {"max-int64-low-word-sign",
              "microsoft/onnxruntime/pull/25280",
              ReduceOp{kMax},
              {Tensor(kInt64, {8}, {1, 2147483648, 3, 4, 5, 6, 7, 8})},
              {Tensor(kInt64, {}, {2147483648})}});
  // Whether NaN survives a max depends on where it sits.
  Add(cases, {"max-nan-position",
              "microsoft/onnxruntime/issues/10514",
              ReduceOp{kMax, {1}},
              {Tensor(kFloat32, {4, 5},
                      {kNan, 1, 2, 3, 4, 1, 2, kNan, 3, 4, 1, 2, 3, 4, kNan, 1, 9, 2, 3, 4})},
              {Tensor(kFloat32, {4}, {kNan, kNan, kNan, 9})}});
  // A finite starting value leaks out when all inputs are -inf.
  Add(cases, {"max-all-neg-inf",
              "tensorflow/tensorflow/issues/4131",
              ReduceOp{kMax, {-1}},
              {Tensor(kFloat32, {2, 3}, {-kInf, -kInf, -kInf, -kInf, -6, -kInf})},
              {Tensor(kFloat32, {2}, {-kInf, -6})}});
  // Subtracting an infinite maximum yields NaN.
  Add(cases, {"logsumexp-all-neg-inf",
              "microsoft/onnxruntime/issues/28461",
              ReduceOp{kLogSumExp, {1}},
              {Tensor(kFloat32, {3, 2}, {-kInf, -kInf, -kInf, 3, kInf, 1})},
              {Tensor(kFloat32, {3}, {-kInf, 3, kInf})}});
  // With no axes and the no-op flag, the squaring is skipped too.
  Add(cases, {"sumsquare-noop-still-squares",
              "microsoft/onnxruntime/issues/26288",
              ReduceOp{.kind = kSumSquare, .keep_dims = true, .noop_with_empty_axes = true},
              {Tensor(kFloat32, {2, 2}, {-3, 0.5, 2, 0})},
              {Tensor(kFloat32, {2, 2}, {9, 0.25, 4, 0})}});
  // Reducing an empty axis is refused instead of giving the identity.
  Add(cases, {"sum-zero-length-axis",
              "microsoft/onnxruntime/pull/28353",
              ReduceOp{kSum, {-1}},
              {Tensor(kFloat32, {3, 0})},
              {Tensor(kFloat32, {3}, {0})}});
}

void AddSearches(const Sink& cases) {
  using enum IndexReduceKind;
  // NaN equals nothing, so a placeholder index outside the axis is returned.
  Add(cases, {"argmax-nan-sentinel-index",
              "jax-ml/jax/issues/6762",
              IndexReduceOp{kMax, {0}},
              {Tensor(kFloat32, {4}, {2, 5, kNan, 1})},
              {Tensor(kInt64, {}, {2}), Tensor(kFloat32, {}, {kNan})}});
  // A row of NaN gives an arbitrary index on a GPU.
  Add(cases, {"argmax-all-nan",
              "openvinotoolkit/openvino/issues/33626",
              IndexReduceOp{kMax, {0}},
              {Tensor(kFloat32, {77}, {kNan})},
              {Tensor(kInt64, {}, {0}), Tensor(kFloat32, {}, {kNan})}});
  // A parallel merge picks a later one of equal maxima.
  Add(cases, {"argmax-ties-first",
              "pytorch/pytorch/issues/93630",
              IndexReduceOp{kMax, {0}},
              {Tensor(kInt32, {1500, 2}, {4})},
              {Tensor(kInt64, {2}, {0}), Tensor(kInt32, {2}, {4})}});
  // Argmax is wrong when every value is negative.
  Add(cases, {"argmax-all-negative",
              "deeplearning4j/nd4j/issues/1544",
              IndexReduceOp{kMax, {1}},
              {Tensor(kFloat64, {1, 4}, {-9, -7, -3, -8})},
              {Tensor(kInt64, {1}, {2}), Tensor(kFloat64, {1}, {-3})}});
  // Equal values do not come back lowest index first, as ONNX asks.
  Add(cases, {"topk-ties-lower-index",
              "pytorch/pytorch/issues/133542",
              TopKOp{.k = 3},
              {Tensor(kFloat32, {6}, {3, 8, 8, 1, 8, 8})},
              {Tensor(kInt64, {3}, {1, 2, 4}), Tensor(kFloat32, {3}, {8})}});
}

void AddScatters(const Sink& cases) {
  using enum ScatterKind;
  using enum ScatterOp::Mode;
  // Threads updating one row lose each other's additions.
  Add(cases, {"scatternd-add-duplicates",
              "deeplearning4j/nd4j/issues/2153",
              ScatterOp{kNd, kAdd},
              {Tensor(kFloat32, {2, 2}, {1, 2, 3, 4}), Tensor(kInt64, {50000, 1}, {1}),
               Tensor(kFloat32, {50000, 2}, {1})},
              {Tensor(kFloat32, {2, 2}, {1, 2, 50003, 50004})}});
  // With repeated indices, the output changes between threaded runs.
  Add(cases, {"scatternd-none-duplicates",
              "microsoft/onnxruntime/issues/18048",
              ScatterOp{},
              {Tensor(kFloat32, {2, 2}), Tensor(kInt64, {3, 1}, {1, -1, 1}),
               Tensor(kFloat32, {3, 2}, {1, 2, 3, 4, 5, 6})},
              {Tensor(kFloat32, {2, 2}, {0, 0, 5, 6})}});
  // The reduction is ignored and updates overwrite.
  Add(cases, {"scatternd-reduction-ignored",
              "onnx/onnx-tensorrt/issues/957",
              ScatterOp{kNd, kMax},
              {Tensor(kFloat32, {2}, {9, 1}), Tensor(kInt64, {2, 1}, {0, 1}),
               Tensor(kFloat32, {2}, {2, 5})},
              {Tensor(kFloat32, {2}, {9, 5})}});
  // A valid scatter with more updates than places is refused.
  Add(cases, {"scatter-more-updates-than-slots",
              "NVIDIA/TensorRT/issues/3650",
              ScatterOp{kElements, kAdd},
              {Tensor(kFloat32, {2}), Tensor(kInt64, {5}, {0, 1, 0, 1, 1}),
               Tensor(kFloat32, {5}, {1, 2, 3, 4, 5})},
              {Tensor(kFloat32, {2}, {4, 11})}});
  // Float atomics compare raw bits as unsigned, which misorders negatives.
  Add(cases, {"scatter-min-mixed-signs",
              "NVIDIA/libcudacxx/issues/279",
              ScatterOp{kElements, kMin},
              {Tensor(kFloat32, {3}, {3, -1, -8}), Tensor(kInt64, {4}, {0, 1, 2, 0}),
               Tensor(kFloat32, {4}, {-2, -6, 5, 1})},
              {Tensor(kFloat32, {3}, {-2, -6, -8})}});
  // A compare-and-swap loop never ends once the place holds NaN.
  Add(cases,
      {"scatter-max-nan-then-number",
       "pytorch/pytorch/pull/196203",
       ScatterOp{kElements, kMax},
       {Tensor(kFloat32, {2}), Tensor(kInt64, {3}, {1, 1, 0}), Tensor(kFloat32, {3}, {kNan, 3, 2})},
       {Tensor(kFloat32, {2}, {2, kNan})}});
  // An unchecked index writes to the wrong place. This one's flat offset is inside the buffer.
  Add(cases, {.id = "scatternd-out-of-bounds",
              .thread = "apache/tvm/issues/20297",
              .op = ScatterOp{},
              .inputs = {Tensor(kFloat32, {2, 2}, {1, 2, 3, 4}), Tensor(kInt64, {1, 2}, {0, 2}),
                         Tensor(kFloat32, {1}, {9})},
              .error = "step 0 (scatter): indices[0, 1] is 2, outside [-2, 1] on axis 1"});
}

void AddReorders(const Sink& cases) {
  const ReorderOp quantize = {.arithmetic = ReorderOp::Quantize{}};
  // A huge end with a negative step reverses the axis instead of giving nothing.
  Add(cases, {"slice-backward-int-max",
              "microsoft/onnxruntime/issues/11107",
              ReorderOp{.slices = {{0, 2, std::numeric_limits<int64_t>::max(), -1}}},
              {Tensor(kFloat32, {4}, {1, 2, 3, 4})},
              {Tensor(kFloat32, {0})}});
  // Saturation stops at -127 rather than -128.
  Add(cases, {"quantize-int8-saturation",
              "microsoft/onnxruntime/issues/3442",
              quantize,
              {Tensor(kFloat32, {4}, {-900, -256, 254, 30000001024}), Tensor(kFloat32, {}, {2}),
               Tensor(kInt8, {}, {0})},
              {Tensor(kInt8, {4}, {-128, -128, 127, 127})}});
  // Halfway values land one step off when there is a zero point.
  Add(cases, {"quantize-ties-odd-zero-point",
              "microsoft/onnxruntime/issues/25045",
              quantize,
              {Tensor(kFloat32, {5}, {1, 3, 5, -1, -3}), Tensor(kFloat32, {}, {2}),
               Tensor(kInt8, {}, {7})},
              {Tensor(kInt8, {5}, {7, 9, 9, 7, 5})}});
  // A generated kernel is wrong with a source zero point on some 4-D shapes.
  Add(cases,
      {"dequantize-zero-point-odd-shape",
       "uxlfoundation/oneDNN/issues/2213",
       ReorderOp{.arithmetic = ReorderOp::Dequantize{}},
       {Tensor(kUInt8, {1, 3, 17, 5}, {2}), Tensor(kFloat32, {}, {0.5}), Tensor(kUInt8, {}, {9})},
       {Tensor(kFloat32, {1, 3, 17, 5}, {-3.5})}});
  // Conversion to bfloat16 chops bits instead of rounding.
  Add(cases, {"cast-bf16-rounding",
              "ROCm/composable_kernel/pull/1812",
              ReorderOp{.dtype = kBFloat16},
              {Tensor(kFloat32, {4}, {257, 259, 257.5, kNan})},
              {Tensor(kBFloat16, {4}, {256, 260, 258, kNan})}});
  // The CRD channel order is wrong for blocks of 3.
  const std::vector<Real> counting = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17};
  Add(cases, {"depthtospace-crd-block3",
              "iree-org/iree/issues/24179",
              ReorderOp{.arrange = ReorderOp::Blocks{true, 3, ReorderOp::Blocks::Order::kCrd}},
              {Tensor(kFloat32, {1, 18, 1, 1}, counting)},
              {Tensor(kFloat32, {1, 2, 3, 3}, counting)}});
}

}  // namespace

void ReportedCases(const Sink& cases) {
  AddReductions(cases);
  AddSearches(cases);
  AddScatters(cases);
  AddReorders(cases);
}

}  // namespace tensormill::reference
