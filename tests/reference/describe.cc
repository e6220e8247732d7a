// Puts a case into words, for the message of a test that failed.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/reference/case.h"

namespace tensormill::reference {
namespace {

// `names` lists an enum's values in order.
template <typename Enum>
std::string Word(Enum value, const char* names) {
  const std::vector<std::string> words = absl::StrSplit(names, ' ');
  return " " + words.at(static_cast<size_t>(value));
}

std::string Flag(bool set, const char* name) { return set ? absl::StrCat(" ", name) : ""; }

std::string Bound(std::optional<int64_t> bound) { return bound ? absl::StrCat(*bound) : ""; }

std::string To(std::optional<DType> type) {
  return type ? absl::StrCat(" to ", DTypeName(*type)) : "";
}

std::string Options(const ReduceOp& op) {
  return absl::StrCat(
      Word(op.kind, "sum mean prod min max l1 l2 sum_square log_sum log_sum_exp any all"), " axes ",
      ToString(op.axes), Flag(op.keep_dims, "keep_dims"), Flag(op.skip_nan, "skip_nan"),
      Flag(op.noop_with_empty_axes, "noop_with_empty_axes"), To(op.dtype));
}

std::string Options(const IndexReduceOp& op) {
  std::string text = absl::StrCat(Word(op.kind, "max min abs_max abs_min first_match last_match"),
                                  " axes ", ToString(op.axes), Flag(op.keep_dims, "keep_dims"),
                                  Flag(op.last_tie, "last_tie"), Flag(op.skip_nan, "skip_nan"),
                                  Word(op.index_form, "within_axes flat coordinate"), "(",
                                  op.coordinate_axis, ")", To(op.index_dtype));
  if (op.condition) {
    absl::StrAppend(&text, " where",
                    Word(op.condition->kind,
                         "within not_within == != < <= > >= abs< abs<= abs> abs>= is_infinite "
                         "is_nan is_finite is_not_finite"),
                    " ", ToString(op.condition->value), " +- ", ToString(op.condition->tolerance));
  }
  return text;
}

std::string Options(const TopKOp& op) {
  return absl::StrCat(" k ", op.k, " axis ", op.axis, Flag(op.smallest, "smallest"),
                      Flag(op.last_tie, "last_tie"), To(op.index_dtype));
}

std::string Options(const ScatterOp& op) {
  return absl::StrCat(Word(op.mode, "nd elements"), Word(op.kind, "none add mul min max"), " axis ",
                      op.axis, Flag(op.unordered, "unordered"));
}

std::string Options(const GatherOp& op) {
  return absl::StrCat(Word(op.mode, "along nd elements"), " axis ", op.axis, " batch_dims ",
                      op.batch_dims);
}

std::string Options(const ReorderOp& op) {
  constexpr const char* kLayouts = "nchw nhwc hwnc hwcn nChw8c nChw16c";
  std::string text;
  for (const ReorderOp::Slice& slice : op.slices) {
    absl::StrAppend(&text, " slice ", slice.axis, "=", Bound(slice.start), ":", Bound(slice.stop),
                    ":", slice.step);
  }
  if (!op.flip.empty()) absl::StrAppend(&text, " flip ", ToString(op.flip));
  if (const auto* permute = std::get_if<ReorderOp::Permute>(&op.arrange)) {
    absl::StrAppend(&text, " permute ", ToString(permute->axes));
  } else if (const auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) {
    absl::StrAppend(&text, Word(change->source, kLayouts), " ->", Word(change->target, kLayouts),
                    " channels ", change->channels);
  } else if (const auto* blocks = std::get_if<ReorderOp::Blocks>(&op.arrange)) {
    absl::StrAppend(&text, blocks->to_space ? " depth_to_space " : " space_to_depth ", blocks->size,
                    Word(blocks->order, "dcr crd"));
  }
  if (op.reshape) absl::StrAppend(&text, " reshape ", ToString(*op.reshape));
  text += Word(op.arithmetic.index(), "cast affine quantize dequantize");
  if (const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic)) {
    absl::StrAppend(&text, " with ", affine->scale.size(), " scales, ", affine->divisor.size(),
                    " divisors, ", affine->shift.size(), " shifts");
  }
  if (op.channel_axis) absl::StrAppend(&text, " channel_axis ", *op.channel_axis);
  if (op.accumulate) absl::StrAppend(&text, " accumulate ", *op.accumulate);
  return absl::StrCat(text, To(op.dtype), Flag(op.cast.round_nearest, "round_nearest"),
                      Flag(op.cast.saturate, "saturate"));
}

std::string Options(const MapOp& op) {
  return Word(op.kind, "+ - * / abs_difference min max == != < <= > >=") + To(op.dtype);
}

std::string Options(const ImageOp& op) {
  constexpr const char* kFormats = "rgb bgr gray i420 nv12";
  return absl::StrCat(Word(op.source, kFormats), " of ", op.frame_height, "x", op.frame_width,
                      Word(op.matrix, "bt601 bt709"), Flag(op.full_range, "full_range"), " ->",
                      op.target ? Word(*op.target, kFormats) : "", " ", op.height, "x", op.width,
                      Word(op.filter, "bilinear nearest area"), Flag(op.letterbox, "letterbox"),
                      Flag(op.affine.has_value(), "affine"),
                      Flag(op.channels_last, "channels_last"), To(op.dtype));
}

std::string Options(const NmsOp& op) {
  return absl::StrCat(" at most ", op.max_total, ", per class ", op.max_per_class,
                      Word(op.boxes, "corners centers"),
                      Word(op.classes, "single id_input score_axis"),
                      Flag(op.across_classes, "across_classes"), Flag(op.window, "window"),
                      Flag(op.y_first, "y_first"));
}

}  // namespace

std::string Describe(const Case& test) {
  std::string text;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    const Tensor& input = test.inputs[i];
    absl::StrAppend(&text, "  ", InputName(i), ": ", ToString(input.type()),
                    input.dense() ? "" : " strides " + ToString(input.strides()), "\n");
  }
  for (const Step& step : test.steps) {
    absl::StrAppend(&text, "  (", absl::StrJoin(step.outputs, ", "), ") = ", OpName(step.op), "(",
                    absl::StrJoin(step.inputs, ", "), ")",
                    std::visit([](const auto& op) { return Options(op); }, step.op), "\n");
  }
  if (!test.source.empty()) absl::StrAppend(&text, "  after ", test.source, "\n");
  return text;
}

}  // namespace tensormill::reference
