// The options of each op's command.
#include "client/cpp/cli/declaration.h"

namespace tensormill::cli {
namespace {

constexpr const char* kIntegerTypes = "int8, int16, int32, int64, uint8, uint16, uint32, uint64";
constexpr const char* kFloatTypes = "float16, bfloat16, float32, float64";
constexpr const char* kColors = "rgb, bgr, gray";

std::string NumberTypes() { return absl::StrCat(kIntegerTypes, ", ", kFloatTypes); }

void AddReduce(Command& command) {
  command.Op("OP", "op", "How to combine elements");
  command.Input("X", "The input");
  command.Op("--axis,--axes", "axes", "The axes to reduce. By default all");
  command.Op("--keep-dims", "keep_dims", "Keep reduced axes, with size 1");
  command.Op("--noop-with-empty-axes", "noop_with_empty_axes", "With no --axes, reduce none");
  command.Op("--skip-nan", "skip_nan", "Leave NaN out instead of propagating it");
  command.Op("--dtype", "dtype", "The result's type. By default sums of integers have 64 bits");
  command.Output();
}

constexpr const char* kTwoOutputsHelp = "Where the indices go. A second one takes the values";

void AddIndexReduce(Command& command, v1::Step& step, v1::IndexReduce::Op usual) {
  command.app().preparse_callback(
      [&step, usual](size_t) { step.mutable_index_reduce()->set_op(usual); });
  command.Input("X", "The input");
  command.Op("--axis,--axes", "axes", "The axes to search. By default all");
  command.Op("--op", "op", "What to find instead");
  command.Op("--condition", "condition.op", "What a match is, by default not zero");
  command.Op("--value", "condition.value", "What the condition compares with");
  command.Op("--tolerance", "condition.tolerance", "For within and not-within");
  command.Op("--keep-dims", "keep_dims", "Keep reduced axes, with size 1");
  command.Op("--last-tie", "last_tie", "Of equal elements, take the last");
  command.Op("--skip-nan", "skip_nan", "Pass over NaN, which otherwise wins");
  command.Op("--index-dtype", "index_dtype", "An integer type, by default int64", kIntegerTypes);
  command.Op("--index-form", "index_form", "How indices count, by default within-axes");
  command.Op("--coordinate-axis", "coordinate_axis", "The axis for --index-form coordinate");
  command.Output(kTwoOutputsHelp)->take_all();
}

void AddTopK(Command& command) {
  command.Input("X", "The input");
  command.Op("-k", "k", "How many")->required();
  command.Op("--axis", "axis", "By default the last");
  command.Op("--smallest", "smallest", "Take the smallest instead of the largest");
  command.Op("--last-tie", "last_tie", "Of equal elements, take the last first");
  command.Op("--index-dtype", "index_dtype", "An integer type, by default int64", kIntegerTypes);
  command.Output(kTwoOutputsHelp)->take_all();
}

void AddScatter(Command& command) {
  command.Input("DATA", "The values before the updates");
  command.Input("INDICES", "Where the updates go");
  command.Input("UPDATES", "Of DATA's type. They broadcast, so a constant will do");
  command.Op("--mode", "mode", "As ONNX's ScatterND (the default) or ScatterElements");
  command.Op("--reduction", "reduction", "How updates combine, by default none");
  command.Op("--axis", "axis", "For --mode elements");
  command.Op("--unordered", "unordered", "Let floats combine in any order, for speed");
  command.Op("--exclude-old", "exclude_old", "Leave out the old value where there is an update");
  command.Op("--drop-invalid", "drop_invalid", "Drop updates at a negative or too large index");
  command.Output();
}

void AddGather(Command& command) {
  command.Input("DATA", "What to pick from");
  command.Input("INDICES", "What to pick");
  command.Op("--mode", "mode", "As ONNX's Gather (the default), GatherND or GatherElements");
  command.Op("--axis", "axis", "For --mode axis and elements. By default 0");
  command.Op("--batch-dims", "batch_dims", "For --mode nd: how many leading axes both share");
  command.Op("--fill", "fill", "What a negative or too large index gives");
  command.Output();
}

void AddMap(Command& command) {
  command.Op("OP", "op", "What to compute");
  command.Input("A", "The left operand");
  command.Input("B", "The right operand");
  command.Op("--dtype", "dtype", "The result's type, by default one that holds both inputs");
  command.Output();
}

void AddUnary(Command& command) {
  command.Op("OP", "op", "What to compute");
  command.Input("X", "The input");
  command.Op("--dtype", "dtype", "The result's type");
  command.Output();
}

void AddWhere(Command& command) {
  command.Input("CONDITION", "Anything but zero is true");
  command.Input("A", "What to take where it is true");
  command.Input("B", "What to take elsewhere");
  command.Op("--dtype", "dtype", "The result's type, by default one that holds both A and B");
  command.Output();
}

void AddConcat(Command& command) {
  command.Input("X", "One or more inputs")->expected(1, -1)->allow_extra_args();
  command.TakeTensors(/*several=*/true);
  command.Op("--axis", "axis", "The axis to join along, by default 0");
  command.Op("--dtype", "dtype", "The result's type, by default one that holds every input");
  command.Output();
}

void AddSoftmax(Command& command) {
  command.Input("X", "The input, of a float type");
  command.Op("--axis", "axis", "By default the last");
  command.Op("--log", "log", "Give the logarithm");
  command.Op("--dtype", "dtype", "The result's type", kFloatTypes);
  command.Output();
}

void AddMatmul(Command& command) {
  command.Input("A", "The left operand");
  command.Input("B", "The right operand");
  command.Op("--transpose-a", "transpose_a", "Swap A's last two axes first");
  command.Op("--transpose-b", "transpose_b", "Likewise for B");
  command.Op("--dtype", "dtype", "The result's type. By default integers give 64 bits",
             NumberTypes());
  command.Output();
}

void AddReorder(Command& command, v1::Step& step) {
  command.Input("X", "The input");
  command.Option("--slice", "SLICES", "Ranges of the leading axes, as in Python: ':,1:3,::-1'",
                 [&step](const auto& text) { return SetSlices(*step.mutable_reorder(), text); });
  command.Op("--flip", "flip", "Axes to reverse");
  command.Op("--permute", "permute.axes", "The input axis for each axis of the result");
  command
      .Option("--transpose", "", "Reverse the order of the axes",
              [&step](const auto&) { return SetField(step, "reorder.permute", ""); })
      ->excludes("--permute");
  auto* from = command.Op("--from", "layout.source", "The input's layout");
  auto* to = command.Op("--to", "layout.target", "The result's layout");
  from->needs(to);
  to->needs(from);
  command.Op("--channels", "layout.channels", "C, of a blocked input")->needs(from);
  command.Op("--depth-to-space", "depth_to_space.size", "Turn channels into NxN blocks of pixels");
  command.Op("--space-to-depth", "space_to_depth.size", "Turn NxN blocks of pixels into channels");
  command.Option("--block-order", "NAME", "For those two: dcr (the default) or crd",
                 [&step](const std::string& text) {
                   v1::Reorder& op = *step.mutable_reorder();
                   if (op.has_depth_to_space()) return SetField(op, "depth_to_space.order", text);
                   if (op.has_space_to_depth()) return SetField(op, "space_to_depth.order", text);
                   return Invalid("needs --depth-to-space or --space-to-depth");
                 });
  command.Op("--reshape", "reshape.shape", "The new shape. One size may be -1");
  command.Op("--scale", "affine.scale", "Multiply by one value, or one per channel");
  command.Op("--divisor", "affine.divisor", "Or divide");
  command.Op("--shift", "affine.shift", "Then add");
  command.Input("--quantize", "Quantize with this scale", "quantize");
  command.Input("--dequantize", "Dequantize with this scale", "dequantize");
  auto* zero_point = command.Input("--zero-point", "For those two");
  command.Op("--channel-axis", "channel_axis", "The axis of X that per-channel values run along");
  auto* old =
      command.Input("--accumulate", "Add this, times --factor, to the result", "accumulate");
  command.Op("--factor", "accumulate.factor", "By default 1")->needs(old);
  command.Op("--dtype", "dtype", "The result's type");
  command.Op("--round-nearest", "round_nearest", "Round floats to integers instead of truncating");
  command.Op("--saturate", "saturate", "Clamp integers instead of wrapping");
  command.Output();
  command.app().callback([&step, zero_point] {
    if (!zero_point->empty() && !step.reorder().has_quantize() &&
        !step.reorder().has_dequantize()) {
      throw CLI::RequiresError("--zero-point", "--quantize or --dequantize");
    }
  });
}

// A picture needs no FORMAT. CLI11 fills positionals in order, so FRAMES then arrives as FORMAT.
void AddFrames(Command& command, Invocation& invocation, v1::Step& step) {
  const auto set_format = [&app = command.app(), &invocation, &step](const std::string& text) {
    if (app.count("FRAMES") > 0) return SetField(step, "image.source", text);
    invocation.inputs.push_back({"", text});
    return absl::OkStatus();
  };
  const std::string formats = EnumChoices(*v1::Image::Format_descriptor());
  CLI::Option* format = command.Option(
      "FORMAT", "NAME", "The frames' format, which a JPEG or PNG file does not need: " + formats,
      set_format);
  format->required(false);
  command.Input("FRAMES", "A JPEG or PNG file, or uint8 frames, one or a batch")->required(false);
  command.app().callback([&app = command.app(), format] {
    if (app.count("FRAMES") > 0) return;
    v1::Image parsed;
    if (format->empty() || SetField(parsed, "source", format->results().front()).ok()) {
      throw CLI::RequiredError("FRAMES");
    }
  });
}

void AddImage(Command& command, Invocation& invocation, v1::Step& step) {
  AddFrames(command, invocation, step);
  command.Input("--crops", "Rows of x0, y0, x1, y1");
  command.Op("--height", "height", "The result's, by default the frame's");
  command.Op("--width", "width", "Likewise");
  command.Op("--filter", "filter", "How to resize, by default bilinear");
  command.Op("--antialias", "antialias", "Widen the filter as the picture shrinks, as Pillow does");
  command.Op("--letterbox", "letterbox", "Keep proportions instead of stretching");
  command.Op("--shorter-side", "shorter_side", "Scale the shorter side to N, and keep the middle");
  command.Op("--padding", "padding", "The level of bars, and of what is outside the frame");
  command.Op("--to", "target", "The result's colours", kColors);
  command.Op("--matrix", "matrix", "By default bt601");
  command.Op("--full-range", "full_range", "YUV levels span 0 to 255");
  command.Op("--scale", "affine.scale", "Multiply by one value, or one per channel");
  command.Op("--divisor", "affine.divisor", "Or divide");
  command.Op("--shift", "affine.shift", "Then add");
  command.Op("--channels-last", "channels_last", "Give nhwc instead of nchw");
  command.Op("--dtype", "dtype", "The result's type", NumberTypes());
  command.Op("--frame-height", "frame_height", "The picture's, in a padded frame");
  command.Op("--frame-width", "frame_width", "Likewise");
  command.Op("--batch", "batch", "The first axis is a batch, whatever the shape suggests");
  command.Op("--window", "window", "Also give where each crop lies in its image");
  command.Output("Where the images go. A second one takes the windows")->take_all();
}

void AddDecode(Command& command) {
  command.Input("FILE", "A JPEG or PNG file, or its bytes as a uint8 tensor");
  command.Op("--to", "target", "The result's colours, by default rgb", kColors);
  command.Op("--max-pixels", "max_pixels", "Refuse a picture with more");
  command.Output();
}

void AddResize(Command& command) {
  command.Input("X", "The input, whose last two axes are resized");
  command.Op("--height", "height", "The result's")->required();
  command.Op("--width", "width", "Likewise")->required();
  command.Op("--filter", "filter", "By default bilinear");
  command.Op("--align-corners", "align_corners", "Put the first and last centres on each other");
  command.Op("--dtype", "dtype", "The result's type");
  command.Output();
}

void AddWindow(Command& command) {
  command.Input("X", "The input, whose last two axes are a picture");
  auto* height = command.Op("--height", "height", "The window's");
  auto* width = command.Op("--width", "width", "Likewise");
  command.Ops("--size", {"height", "width"}, "Both")->excludes(height, width);
  command.Op("--channels-last", "channels_last", "The last axis holds the picture's channels");
}

void AddBlur(Command& command) {
  command.Op("OP", "op", "The filter");
  AddWindow(command);
  command.Op("--sigma", "sigma", "For gaussian. It or the window's size can be left out");
  command.Op("--dtype", "dtype", "The result's type", NumberTypes());
  command.Output();
}

void AddMorphology(Command& command) {
  command.Op("OP", "op", "What to do");
  AddWindow(command);
  command.Output();
}

void AddComponents(Command& command) {
  command.Input("MASKS", "Of shape (..., H, W). Anything but zero belongs to a region");
  command.Op("--max-total", "max_total", "The most regions to give")->required();
  command.Op("--min-area", "min_area", "Leave out regions with fewer elements");
  command.Op("--connectivity", "connectivity", "8 (the default) joins at corners, and 4 does not");
  command.Output("Where the boxes go, then the areas, then the count")->take_all();
}

void AddNms(Command& command) {
  command.Input("BOXES", "Of shape (..., N, 4)");
  command.Input("SCORES", "Of shape (..., N)");
  command.Input("SCORE_THRESHOLD", "What a score must exceed, such as 0.25");
  command.Input("IOU_THRESHOLD", "The overlap above which the lesser box is dropped");
  command.Input("--class-ids", "For --classes id-input");
  command.Input("--window", "x0, y0, x1, y1 of what becomes 0 to 1", "window");
  command.Op("--max-total", "max_total", "The most boxes to pick")->required();
  command.Op("--max-per-class", "max_per_class", "By default no limit");
  command.Op("--boxes", "boxes", "By default corners");
  command.Op("--classes", "classes", "Where classes come from, by default single");
  command.Op("--across-classes", "across_classes", "Let classes suppress each other");
  command.Op("--y-first", "y_first", "Give boxes as y0, x0, y1, x1");
  command.Output("Where the indices go, then the count, then the rows")->take_all();
}

void AddModel(Command& command, v1::Step& step) {
  command.Op("NAME", "name", "The network, from `info`");
  command.NamedInputs("INPUT", "Its inputs, by name or else in its order")
      ->expected(1, -1)
      ->allow_extra_args();
  command.Option("--outputs", "NAMES", "Only these outputs, with commas between them",
                 [&step](const std::string& text) {
                   for (const absl::string_view name : absl::StrSplit(text, ',')) {
                     step.mutable_model()->add_output_names(std::string(name));
                   }
                   return absl::OkStatus();
                 });
  command.Op("--max-size", "max_size",
             "Pad each size that only the run can tell to N, and also give the real sizes");
  command.NamedOutputs();
}

}  // namespace

void AddOps(CLI::App& app, Invocation& invocation, v1::Step& step) {
  const auto add = [&](const char* name, const char* op, const char* help, const auto& declare) {
    Command command(app, invocation, name, help);
    command.SetOp(op, step);
    declare(command);
  };
  add("reduce", "reduce", "Sum, mean, min, max, norms and more, over any axes", AddReduce);
  add("argmax", "index_reduce", "The index of the largest element, or of a match",
      [&](Command& command) { AddIndexReduce(command, step, v1::IndexReduce::MAX); });
  add("argmin", "index_reduce", "The index of the smallest element",
      [&](Command& command) { AddIndexReduce(command, step, v1::IndexReduce::MIN); });
  add("topk", "top_k", "The k largest or smallest along an axis", AddTopK);
  add("scatter", "scatter", "Write or add updates at indices", AddScatter);
  add("gather", "gather", "Pick elements at indices", AddGather);
  add("reorder", "reorder", "Slice, permute, change layout, scale, quantize and cast, in one pass",
      [&](Command& command) { AddReorder(command, step); });
  add("map", "map", "Arithmetic, comparisons and logic on two tensors, with broadcasting", AddMap);
  add("unary", "unary", "A function of each element, such as abs, exp or sigmoid", AddUnary);
  add("where", "where", "Choose each element from one of two tensors", AddWhere);
  add("concat", "concat", "Join tensors along an axis", AddConcat);
  add("softmax", "softmax", "Turn logits into probabilities along an axis", AddSoftmax);
  add("matmul", "matmul", "The matrix product, with batches", AddMatmul);
  add("decode", "decode", "Decode a JPEG or PNG file", AddDecode);
  add("image", "image", "Crop, resize, convert and normalize pictures and video frames",
      [&](Command& command) { AddImage(command, invocation, step); });
  add("resize", "resize", "Resize the last two axes of any tensor", AddResize);
  add("blur", "blur", "Blur with a box or a Gaussian", AddBlur);
  add("morphology", "morphology", "Dilate or erode with a rectangle", AddMorphology);
  add("components", "components", "The boxes and areas of a mask's regions", AddComponents);
  add("nms", "nms", "Pick the best boxes that do not overlap", AddNms);
  add("model", "model", "Run one of the server's networks",
      [&](Command& command) { AddModel(command, step); });
}

}  // namespace tensormill::cli
