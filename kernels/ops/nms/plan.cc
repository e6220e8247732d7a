// Nms: the inputs' leading axes broadcast into a loop over images.
#include <algorithm>
#include <array>
#include <optional>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

using Classes = NmsOp::Classes;
using enum NmsPlan::Tensor;

constexpr int kTensors = kWindow + 1;
constexpr const char* kNames[kTensors] = {"boxes",         "scores",    "score threshold",
                                          "IoU threshold", "class ids", "window"};

// An input, with its own axes told apart from the leading ones.
struct Split {
  Dims leading() const { return Part(value.shape(), 0, first_own); }
  int64_t Stride(int own_axis) const { return value.strides[first_own + own_axis]; }

  Value value;
  int first_own;
};

// A size of -1 in `own` fits any.
absl::StatusOr<Split> Take(int tensor, Value value, const Dims& own, Builder& builder) {
  const int first_own = value.rank() - static_cast<int>(own.size());
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
  if (first_own < 0 ||
      !std::equal(own.begin(), own.end(), value.shape().begin() + first_own, fits)) {
    return Invalid(kNames[tensor], " has shape ", ToString(value.shape()),
                   ", expected one that ends in ", ToString(own));
  }
  if (tensor == kClassIds ? !IsInteger(value.dtype()) : value.dtype() == DType::kBool) {
    return Invalid(kNames[tensor], " is ", ToString(value.type), ", expected ",
                   tensor == kClassIds ? "integers" : "numbers");
  }
  if (tensor != kClassIds && value.dtype() != DType::kFloat32) {
    TM_ASSIGN_OR_RETURN(value, builder.Copy(value, DType::kFloat32));
  }
  return Split{value, first_own};
}

using Splits = std::array<std::optional<Split>, kTensors>;

absl::StatusOr<Splits> TakeAll(const NmsOp& op, Inputs inputs, Builder& builder) {
  const bool has_ids = op.classes == Classes::kIdInput;
  const std::string names = absl::StrCat("boxes, scores, score threshold, IoU threshold",
                                         has_ids ? ", class ids" : "", op.window ? ", window" : "");
  TM_RETURN_IF_ERROR(
      ExpectInputs(inputs, 4 + (has_ids ? 1 : 0) + (op.window ? 1 : 0), names.c_str()));
  Splits splits;
  TM_ASSIGN_OR_RETURN(splits[kBoxes], Take(kBoxes, inputs[0], {-1, 4}, builder));
  const int64_t boxes = inputs[0].shape()[inputs[0].rank() - 2];
  const Dims scores = op.classes == Classes::kScoreAxis ? Dims{-1, boxes} : Dims{boxes};
  TM_ASSIGN_OR_RETURN(splits[kScores], Take(kScores, inputs[1], scores, builder));
  for (const int tensor : {kScoreThreshold, kOverlapThreshold}) {
    TM_ASSIGN_OR_RETURN(splits[tensor], Take(tensor, inputs[tensor], {}, builder));
  }
  if (has_ids) {
    TM_ASSIGN_OR_RETURN(splits[kClassIds], Take(kClassIds, inputs[4], {boxes}, builder));
  }
  if (op.window) {
    TM_ASSIGN_OR_RETURN(splits[kWindow], Take(kWindow, inputs.back(), {4}, builder));
  }
  return splits;
}

absl::StatusOr<Axes<kTensors>> BroadcastLeading(const Splits& splits, const Dims& shape) {
  Axes<kTensors> axes;
  for (const int64_t size : shape) axes.push_back({size, {}});
  for (int tensor = 0; tensor < kTensors; ++tensor) {
    const std::optional<Split>& split = splits[tensor];
    if (!split) continue;
    const std::optional<Dims> strides =
        BroadcastStrides(split->leading(), Part(split->value.strides, 0, split->first_own), shape);
    if (!strides) {
      return Invalid(kNames[tensor], " has the leading axes ", ToString(split->leading()),
                     ", expected ones that broadcast to ", ToString(shape));
    }
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].strides[tensor] = (*strides)[axis];
  }
  return axes;
}

}  // namespace

absl::StatusOr<Values> Plan(const NmsOp& op, Inputs inputs, Builder& builder) {
  if (op.max_total < 1) return Invalid("max_total is ", op.max_total, ", expected 1 or more");
  if (op.max_per_class < 0) {
    return Invalid("max_per_class is ", op.max_per_class, ", expected 0 for no limit, or more");
  }
  TM_ASSIGN_OR_RETURN(const Splits splits, TakeAll(op, inputs, builder));
  const Split& scores = *splits[kScores];
  const Dims leading = WidestShape(splits[kBoxes]->leading(), scores.leading());
  TM_ASSIGN_OR_RETURN(const Axes<kTensors> images, BroadcastLeading(splits, leading));
  const TensorType types[] = {{DType::kInt64, Joined(leading, {op.max_total})},
                              {DType::kInt64, leading},
                              {DType::kFloat32, Joined(leading, {op.max_total, 6})}};
  for (const TensorType& type : types) TM_RETURN_IF_ERROR(CheckType(type));

  const bool by_axis = op.classes == Classes::kScoreAxis;
  const int64_t boxes = scores.value.shape().back();
  const int64_t classes = by_axis ? scores.value.shape()[scores.first_own] : 1;
  if (types[0].count() == 0 || scores.value.empty()) {
    return Values{builder.Filled(types[0], -1.0), builder.Filled(types[1], 0.0),
                  builder.Filled(types[2], 0.0)};
  }
  if (boxes * classes > UINT32_MAX) {
    return Invalid("an image has ", boxes * classes, " scores, expected under 2^32");
  }
  TM_RETURN_IF_ERROR(CheckType({DType::kInt64, {types[1].count(), boxes * classes, 8}}));

  Values results;
  for (const TensorType& type : types) {
    TM_ASSIGN_OR_RETURN(results.emplace_back(), builder.NewTensor(type));
  }
  const auto in = [&](int tensor) {
    return splits[tensor] ? splits[tensor]->value.start : Operand();
  };
  const auto stride = [&](int tensor) { return splits[tensor] ? splits[tensor]->Stride(0) : 0; };
  builder
      .Emit(KernelKind::kNms, {in(0), in(1), in(2), in(3), in(4), in(5)},
            {results[0].start, results[1].start, results[2].start})
      .nms = {
      .images = MergeAxes(images),
      .boxes = boxes,
      .classes = classes,
      .box_stride = stride(kBoxes),
      .coordinate_stride = splits[kBoxes]->Stride(1),
      .score_stride = scores.value.strides.back(),
      .class_stride = by_axis ? stride(kScores) : 0,
      .id_stride = stride(kClassIds),
      .window_stride = stride(kWindow),
      .max_total = op.max_total,
      .max_per_class = op.max_per_class != 0 ? op.max_per_class : op.max_total,
      .box_form = op.boxes,
      .id_type = splits[kClassIds] ? splits[kClassIds]->value.dtype() : DType::kInt64,
      .across_classes = op.across_classes,
      .y_first = op.y_first,
  };
  return results;
}

Cost CostOf(const NmsPlan& plan, const Kernel& /*kernel*/) {
  const int64_t candidates = plan.boxes * plan.classes;
  // In one image, at the most.
  const double comparisons =
      static_cast<double>(candidates) * static_cast<double>(std::min(plan.max_total, candidates));
  Cost cost{
      .bytes = Count(plan.images) * static_cast<double>(candidates * 4 + plan.max_total * 32),
      .from_data = Count(plan.images) * comparisons,
  };
  // One image's boxes are picked one after another.
  cost.too_long_for_gpu = comparisons > 0x1p32 || cost.effort() > Cost::kLongestOnGpu;
  return cost;
}

std::optional<Probe> ProbeOf(Tag<NmsPlan>, int64_t bytes) {
  const ProgramInput boxes{.type = {DType::kFloat32, {Probe::kRowLength, 4}}};
  const ProgramInput threshold{.type = {DType::kFloat32, {}}};
  return Probe{{boxes, Probe::Matrix(bytes), threshold, threshold}, NmsOp{.max_total = 4}};
}

}  // namespace tensormill::plan
