#include "server/service/kserve/onnx_models.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/program.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/onnx_node.h"

namespace tensormill::service::kserve {

namespace {

// Each translation asks for all of its attributes before it can fail, since any others are refused.

// Older versions of these ops have as an attribute what newer ones have as an input.
absl::StatusOr<Dims> InputOrAttribute(Node& node, size_t input, const char* name) {
  std::optional<Dims> attribute = node.attributes.List(name);
  if (!attribute) return node.Read(input, name);
  if (!node.Has(input)) return *std::move(attribute);
  return Invalid(name, " is both an input and a parameter, expected one or the other");
}

template <ReduceKind kKind>
absl::StatusOr<Op> Reduce(Node& node) {
  ReduceOp op{
      .kind = kKind,
      .keep_dims = node.attributes.Flag("keepdims").value_or(true),
      .noop_with_empty_axes = node.attributes.Flag("noop_with_empty_axes").value_or(false),
      .dtype = UnwidenedType(kKind, node.type(0).dtype),
  };
  TM_ASSIGN_OR_RETURN(op.axes, InputOrAttribute(node, 1, "axes"));
  op.noop_with_empty_axes &= op.axes.empty();
  node.Keep(1);
  return op;
}

template <IndexReduceKind kKind>
absl::StatusOr<Op> Arg(Node& node) {
  return IndexReduceOp{
      .kind = kKind,
      .axes = {node.attributes.Integer("axis").value_or(0)},
      .keep_dims = node.attributes.Flag("keepdims").value_or(true),
      .last_tie = node.attributes.Flag("select_last_index").value_or(false),
  };
}

absl::StatusOr<Op> TopK(Node& node) {
  TopKOp op{
      .axis = node.attributes.Integer("axis").value_or(-1),
      .smallest = !node.attributes.Flag("largest").value_or(true),
  };
  node.attributes.Flag("sorted");  // sorted is one of the orders that 0 allows
  TM_ASSIGN_OR_RETURN(const Dims k, InputOrAttribute(node, 1, "k"));
  if (k.size() != 1) return Invalid("k is ", ToString(k), ", expected one number");
  op.k = k[0];
  node.Keep(1);
  return op;
}

template <ScatterOp::Mode kMode>
absl::StatusOr<Op> Scatter(Node& node) {
  using enum ScatterKind;
  constexpr ScatterKind kKinds[] = {kNone, kAdd, kMul, kMin, kMax, kMean};
  const int reduction =
      node.attributes.Choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  ScatterOp op{.mode = kMode};
  if (kMode == ScatterOp::Mode::kElements) op.axis = node.attributes.Integer("axis").value_or(0);
  op.kind = kKinds[reduction];
  return op;
}

template <GatherOp::Mode kMode>
absl::StatusOr<Op> Gather(Node& node) {
  if (kMode == GatherOp::Mode::kNd) {
    return GatherOp{.mode = kMode, .batch_dims = node.attributes.Integer("batch_dims").value_or(0)};
  }
  return GatherOp{.mode = kMode, .axis = node.attributes.Integer("axis").value_or(0)};
}

absl::StatusOr<Op> Transpose(Node& node) {
  return ReorderOp{.arrange = ReorderOp::Permute{node.attributes.List("perm").value_or(Dims())}};
}

absl::StatusOr<Op> Slice(Node& node) {
  TM_ASSIGN_OR_RETURN(const Dims starts, node.Read(1, "starts"));
  TM_ASSIGN_OR_RETURN(const Dims ends, node.Read(2, "ends"));
  TM_ASSIGN_OR_RETURN(const Dims axes, node.Read(3, "axes"));
  TM_ASSIGN_OR_RETURN(const Dims steps, node.Read(4, "steps"));
  const size_t count = starts.size();
  if (ends.size() != count || (!axes.empty() && axes.size() != count) ||
      (!steps.empty() && steps.size() != count)) {
    return Invalid("starts are ", ToString(starts), ", ends ", ToString(ends), ", axes ",
                   ToString(axes), " and steps ", ToString(steps), ", expected equal lengths");
  }
  const TensorType& data = node.type(0);
  ReorderOp op;
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : axes[i];
    const int64_t step = steps.empty() ? 1 : steps[i];
    if (step == 0) return Invalid("steps[", i, "] is 0, expected any other number");
    // Going backwards from before the start, Python takes nothing and ONNX the first element.
    const bool known_axis = axis >= -data.rank() && axis < data.rank();
    const int64_t size = known_axis ? data.shape[axis < 0 ? axis + data.rank() : axis] : 0;
    op.slices.push_back({axis, std::max(starts[i], -size), ends[i], step});
  }
  node.Keep(1);
  return op;
}

absl::StatusOr<Op> Cast(Node& node) {
  const std::optional<int64_t> to = node.attributes.Integer("to");
  // These two matter only to float8.
  node.attributes.Flag("saturate");
  node.attributes.Choice("round_mode", {"up", "down", "nearest"});
  if (!to) return Invalid("parameter to is missing, expected an ONNX type, such as 1 for FLOAT");
  TM_ASSIGN_OR_RETURN(const DType dtype, FromOnnxType(*to, "to"));
  return ReorderOp{.dtype = dtype};
}

absl::StatusOr<ReorderOp> Quantization(Node& node) {
  const int64_t axis = node.attributes.Integer("axis").value_or(1);
  const int64_t block_size = node.attributes.Integer("block_size", 0).value_or(0);
  const int64_t output_dtype = node.attributes.Integer("output_dtype").value_or(0);
  if (block_size != 0) {
    return absl::UnimplementedError(absl::StrCat("parameter block_size is ", block_size,
                                                 ", and blocked quantization is not supported"));
  }
  ReorderOp op;
  if (node.type(1).count() != 1) op.channel_axis = axis;
  if (output_dtype != 0) {
    TM_ASSIGN_OR_RETURN(op.dtype, FromOnnxType(output_dtype, "output_dtype"));
  }
  node.Keep(node.Has(2) ? 3 : 2);
  return op;
}

absl::StatusOr<Op> Quantize(Node& node) {
  constexpr int64_t kOnnxFloat = 1;
  node.attributes.Flag("saturate");  // matters only to float8
  const int64_t precision = node.attributes.Integer("precision").value_or(0);
  TM_ASSIGN_OR_RETURN(ReorderOp op, Quantization(node));
  if (precision != 0 && precision != kOnnxFloat) {
    return absl::UnimplementedError(absl::StrCat("parameter precision is ", precision,
                                                 ", and dividing in that type is not supported"));
  }
  op.arithmetic = ReorderOp::Quantize{};
  return op;
}

absl::StatusOr<Op> Dequantize(Node& node) {
  TM_ASSIGN_OR_RETURN(ReorderOp op, Quantization(node));
  op.arithmetic = ReorderOp::Dequantize{};
  return op;
}

template <bool kToSpace>
absl::StatusOr<Op> Blocks(Node& node) {
  const std::optional<int64_t> size = node.attributes.Integer("blocksize", 1);
  using enum ReorderOp::Blocks::Order;
  const int order = node.attributes.Choice("mode", {"DCR", "CRD"});
  if (!size) return Invalid("parameter blocksize is missing, expected 1 or more");
  return ReorderOp{.arrange = ReorderOp::Blocks{kToSpace, *size, order == 0 ? kDcr : kCrd}};
}

// ONNX gives these inputs one type, which is also the result's. The native ops would promote.
absl::StatusOr<DType> SharedType(const Node& node, size_t first = 0) {
  const DType dtype = node.type(first).dtype;
  for (size_t i = first + 1; i < node.count(); ++i) {
    if (node.type(i).dtype == dtype) continue;
    return Invalid("input ", i, " is ", DTypeName(node.type(i).dtype), ", expected ",
                   DTypeName(dtype), ", as input ", first, " is");
  }
  return dtype;
}

template <UnaryKind kKind>
absl::StatusOr<Op> Unary(Node& /*node*/) {
  return UnaryOp{.kind = kKind};
}

// For a function that would widen integers.
template <UnaryKind kKind>
absl::StatusOr<Op> OfFloats(Node& node) {
  if (IsFloat(node.type(0).dtype)) return Unary<kKind>(node);
  return Invalid("input 0 is ", DTypeName(node.type(0).dtype), ", expected a float type");
}

template <MapKind kKind>
absl::StatusOr<Op> Arithmetic(Node& node) {
  TM_ASSIGN_OR_RETURN(const DType dtype, SharedType(node));
  return MapOp{.kind = kKind, .dtype = dtype};
}

template <MapKind kKind>
absl::StatusOr<Op> Predicate(Node& node) {
  TM_RETURN_IF_ERROR(SharedType(node).status());
  return MapOp{.kind = kKind};
}

absl::StatusOr<Op> Pow(Node& node) {
  return MapOp{.kind = MapKind::kPow, .dtype = node.type(0).dtype};
}

absl::StatusOr<Op> Where(Node& node) {
  TM_RETURN_IF_ERROR(SharedType(node, 1).status());
  return WhereOp{};
}

absl::StatusOr<Op> Concat(Node& node) {
  const std::optional<int64_t> axis = node.attributes.Integer("axis");
  if (!axis) return Invalid("parameter axis is missing, expected an integer");
  TM_RETURN_IF_ERROR(SharedType(node).status());
  return ConcatOp{.axis = *axis};
}

template <bool kLog>
absl::StatusOr<Op> Softmax(Node& node) {
  return SoftmaxOp{.axis = node.attributes.Integer("axis").value_or(-1), .log = kLog};
}

absl::StatusOr<Op> MatMul(Node& node) {
  TM_ASSIGN_OR_RETURN(const DType dtype, SharedType(node));
  return MatmulOp{.dtype = dtype};
}

// Each class of each batch is an image of its own, with the batch's boxes broadcast to it.
absl::StatusOr<Op> NonMaxSuppression(Node& node) {
  NmsOp op{.boxes = node.attributes.Flag("center_point_box").value_or(false) ? BoxForm::kCenters
                                                                             : BoxForm::kCorners};
  const Dims boxes = node.type(0).shape;
  const Dims scores = node.type(1).shape;
  if (boxes.size() != 3 || scores.size() != 3 || boxes[0] != scores[0]) {
    return Invalid("boxes and scores have shapes ", ToString(boxes), " and ", ToString(scores),
                   ", expected [batches, boxes, 4] and [batches, classes, boxes]");
  }
  TM_ASSIGN_OR_RETURN(const Dims most, node.Read(2, "max_output_boxes_per_class"));
  if (most.size() > 1) {
    return Invalid("max_output_boxes_per_class is ", ToString(most), ", expected one number");
  }
  const bool picks_none = most.empty() || most[0] <= 0;
  op.max_total = picks_none ? 1 : std::clamp<int64_t>(boxes[1], 1, most[0]);
  node.input(0).type->shape = {boxes[0], 1, boxes[1], boxes[2]};
  node.Default(3, 0);
  node.Default(4, -HUGE_VAL);
  for (const size_t threshold : {3, 4}) {
    if (node.type(threshold).count() == 1) continue;
    return Invalid("input ", threshold, " is ", ToString(node.type(threshold)),
                   ", expected one number");
  }
  if (picks_none) node.input(4) = {.type = TensorType{}, .source = Fill{HUGE_VAL}};
  std::swap(node.input(2), node.input(4));
  node.Keep(4);
  return op;
}

// Rows of batch, class and box.
std::vector<int64_t> SelectedIndices(const Result::Output& picks) {
  const Dims& shape = picks.type.shape;
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < picks.type.count(); ++i) {
    const auto box = LoadAs<int64_t>(DType::kInt64, picks.data.data(), i);
    if (box >= 0) rows.insert(rows.end(), {i / shape[2] / shape[1], i / shape[2] % shape[1], box});
  }
  return rows;
}

// Combines the inputs from left to right, and a lone one with itself.
std::vector<Step> Fold(const Op& op, const std::vector<Input>& inputs) {
  std::vector<Step> steps;
  std::string so_far = inputs[0].name;
  for (size_t i = inputs.size() > 1 ? 1 : 0; i < inputs.size(); ++i) {
    const std::string next = i + 1 == inputs.size() ? "output0" : absl::StrCat("partial", i);
    steps.push_back({.op = op, .inputs = {so_far, inputs[i].name}, .outputs = {next}});
    so_far = next;
  }
  return steps;
}

constexpr const char* kManyInputs = "1 to 256 tensors";
static_assert(kMaxTensors == 256 && kMaxSteps >= kMaxTensors - 1);
constexpr const char* kReduceInputs = "data, [axes]";
constexpr const char* kScatterInputs = "data, indices, updates";

constexpr OnnxModel kModels[] = {
    {"Abs", "X", 1, 1, 1, Unary<UnaryKind::kAbs>},
    {"Add", "A, B", 2, 2, 1, Arithmetic<MapKind::kAdd>},
    {"And", "A, B", 2, 2, 1, Predicate<MapKind::kAnd>},
    {"ArgMax", "data", 1, 1, 1, Arg<IndexReduceKind::kMax>},
    {"ArgMin", "data", 1, 1, 1, Arg<IndexReduceKind::kMin>},
    {"Cast", "input", 1, 1, 1, Cast},
    {"Ceil", "X", 1, 1, 1, Unary<UnaryKind::kCeil>},
    {"Concat", kManyInputs, 1, kMaxTensors, 1, Concat},
    {"DepthToSpace", "input", 1, 1, 1, Blocks<true>},
    {"DequantizeLinear", "x, scale, [zero point]", 2, 3, 1, Dequantize},
    {"Div", "A, B", 2, 2, 1, Arithmetic<MapKind::kDivide>},
    {"Equal", "A, B", 2, 2, 1, Predicate<MapKind::kEqual>},
    {"Exp", "X", 1, 1, 1, OfFloats<UnaryKind::kExp>},
    {"Floor", "X", 1, 1, 1, Unary<UnaryKind::kFloor>},
    {"Gather", "data, indices", 2, 2, 1, Gather<GatherOp::Mode::kAxis>},
    {"GatherElements", "data, indices", 2, 2, 1, Gather<GatherOp::Mode::kElements>},
    {"GatherND", "data, indices", 2, 2, 1, Gather<GatherOp::Mode::kNd>},
    {"Greater", "A, B", 2, 2, 1, Predicate<MapKind::kGreater>},
    {"GreaterOrEqual", "A, B", 2, 2, 1, Predicate<MapKind::kGreaterEqual>},
    {"Less", "A, B", 2, 2, 1, Predicate<MapKind::kLess>},
    {"LessOrEqual", "A, B", 2, 2, 1, Predicate<MapKind::kLessEqual>},
    {"Log", "X", 1, 1, 1, OfFloats<UnaryKind::kLog>},
    {"LogSoftmax", "input", 1, 1, 1, Softmax<true>},
    {"MatMul", "A, B", 2, 2, 1, MatMul},
    {"Max", kManyInputs, 1, kMaxTensors, 1, Arithmetic<MapKind::kMax>, nullptr, /*folds=*/true},
    {"Min", kManyInputs, 1, kMaxTensors, 1, Arithmetic<MapKind::kMin>, nullptr, /*folds=*/true},
    {"Mul", "A, B", 2, 2, 1, Arithmetic<MapKind::kMultiply>},
    {"Neg", "X", 1, 1, 1, Unary<UnaryKind::kNeg>},
    {"NonMaxSuppression",
     "boxes, scores, [max_output_boxes_per_class], [iou_threshold], [score_threshold]", 2, 5, 1,
     NonMaxSuppression, SelectedIndices},
    {"Not", "X", 1, 1, 1, Unary<UnaryKind::kNot>},
    {"Or", "A, B", 2, 2, 1, Predicate<MapKind::kOr>},
    {"Pow", "X, Y", 2, 2, 1, Pow},
    {"QuantizeLinear", "x, scale, [zero point]", 2, 3, 1, Quantize},
    {"Reciprocal", "X", 1, 1, 1, OfFloats<UnaryKind::kReciprocal>},
    {"ReduceL1", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kL1>},
    {"ReduceL2", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kL2>},
    {"ReduceLogSum", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kLogSum>},
    {"ReduceLogSumExp", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kLogSumExp>},
    {"ReduceMax", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kMax>},
    {"ReduceMean", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kMean>},
    {"ReduceMin", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kMin>},
    {"ReduceProd", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kProd>},
    {"ReduceSum", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kSum>},
    {"ReduceSumSquare", kReduceInputs, 1, 2, 1, Reduce<ReduceKind::kSumSquare>},
    {"Relu", "X", 1, 1, 1, Unary<UnaryKind::kRelu>},
    {"Round", "X", 1, 1, 1, Unary<UnaryKind::kRound>},
    {"ScatterElements", kScatterInputs, 3, 3, 1, Scatter<ScatterOp::Mode::kElements>},
    {"ScatterND", kScatterInputs, 3, 3, 1, Scatter<ScatterOp::Mode::kNd>},
    {"Sigmoid", "X", 1, 1, 1, OfFloats<UnaryKind::kSigmoid>},
    {"Slice", "data, starts, ends, [axes], [steps]", 3, 5, 1, Slice},
    {"Softmax", "input", 1, 1, 1, Softmax<false>},
    {"SpaceToDepth", "input", 1, 1, 1, Blocks<false>},
    {"Sqrt", "X", 1, 1, 1, OfFloats<UnaryKind::kSqrt>},
    {"Sub", "A, B", 2, 2, 1, Arithmetic<MapKind::kSubtract>},
    {"Tanh", "X", 1, 1, 1, OfFloats<UnaryKind::kTanh>},
    {"TopK", "X, K", 1, 2, 2, TopK},
    {"Transpose", "data", 1, 1, 1, Transpose},
    {"Where", "condition, X, Y", 3, 3, 1, Where},
    {"Xor", "A, B", 2, 2, 1, Predicate<MapKind::kXor>},
};

}  // namespace

std::span<const OnnxModel> OnnxModels() { return kModels; }

const OnnxModel* FindOnnxModel(std::string_view name) {
  const auto* found = std::ranges::find(kModels, name, &OnnxModel::name);
  return found == std::end(kModels) ? nullptr : found;
}

absl::Status Translate(const OnnxModel& model, Parameters& attributes, SharedMemory& shared_memory,
                       StepsCache& cache, Request& request) {
  const size_t count = request.inputs.size();
  if (count < model.min_inputs || count > model.max_inputs) {
    return Invalid("got ", count, " inputs, expected ", model.inputs);
  }
  // The op follows from the inputs' types, the values that are read from them, and the attributes.
  std::string key = absl::StrCat("K", model.name);
  for (const Input& input : request.inputs) absl::StrAppend(&key, " ", ToString(*input.type));
  absl::StrAppend(&key, ";", attributes.SerializeUnread(), ";");
  Node node(request, attributes, shared_memory);
  absl::StatusOr<Op> op = model.translate(node);
  // A misspelt parameter is the likelier cause of whatever else is wrong.
  TM_RETURN_IF_ERROR(attributes.Finish());
  TM_RETURN_IF_ERROR(op.status());
  request.inputs.resize(node.kept());
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    request.inputs[i].name = model.folds ? absl::StrCat("input", i) : "";
  }
  key += node.values_read();
  if (std::optional<Steps> known = cache.Find(key)) {
    request.steps = *std::move(known);
    return absl::OkStatus();
  }
  if (model.folds) {
    request.steps = Remember(cache, key, Fold(*op, request.inputs));
    return absl::OkStatus();
  }
  Step step{.op = *std::move(op), .outputs = {"output0"}};
  // A step gives the index first, and ONNX's TopK the value.
  if (model.outputs == 2) step.outputs = {"output1", "output0"};
  request.steps = Remember(cache, key, {std::move(step)});
  return absl::OkStatus();
}

}  // namespace tensormill::service::kserve
