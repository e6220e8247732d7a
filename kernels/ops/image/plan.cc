// Image: every format becomes planes of bytes, and every colour conversion one matrix.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {
namespace {

using Format = ImageOp::Format;
// Weights of three samples, and a bias.
using Mix = std::array<double, 4>;

bool HasChromaPlanes(Format format) { return format == Format::kI420 || format == Format::kYv12; }
bool IsYuv420(Format format) {
  return HasChromaPlanes(format) || format == Format::kNv12 || format == Format::kNv21;
}
bool IsYuv(Format format) { return IsYuv420(format) || format == Format::kYuyv; }

// What a source gives by default.
Format UsualTarget(Format source) {
  if (source == Format::kGray) return source;
  return source == Format::kBgr || source == Format::kBgra ? Format::kBgr : Format::kRgb;
}

absl::StatusOr<int> CheckSide(const char* name, int64_t size, int64_t largest) {
  if (size >= 1 && size <= largest) return static_cast<int>(size);
  return Invalid(name, " is ", size, ", outside [1, ", largest, "]");
}

// A batch of frames as (N, rows, W) or (N, H, W, bytes), and where a frame's planes are.
struct Frames {
  Value value;
  int64_t rows;  // of the first plane
  int64_t columns;
  int64_t pitch;
  int64_t chroma_pitch;  // for both chroma samples of a row together
};

int64_t HalfUp(int64_t size) { return (size + 1) / 2; }

// One axis of bytes with no padding, as ffmpeg writes a frame. An odd width has no other form.
absl::StatusOr<Frames> PackedYuvFrame(const ImageOp& op, const Value& x, Builder& builder) {
  TM_ASSIGN_OR_RETURN(const int64_t rows,
                      CheckSide("frame_height", op.frame_height, kMaxImageSide));
  TM_ASSIGN_OR_RETURN(const int64_t columns,
                      CheckSide("frame_width", op.frame_width, kMaxImageSide));
  const TensorType wanted{DType::kUInt8, {rows * columns + 2 * HalfUp(rows) * HalfUp(columns)}};
  if (x.type != wanted) {
    return Invalid("the frame is ", ToString(x.type), ", expected ", ToString(wanted), " for ",
                   rows, " rows of ", columns, " pixels");
  }
  TM_ASSIGN_OR_RETURN(const Value dense, builder.Dense(x, x.dtype()));
  return Frames{{{x.dtype(), {1, x.shape()[0]}}, {0, 1}, dense.start},
                rows,
                columns,
                columns,
                2 * HalfUp(columns)};
}

// Image libraries give a plane a last axis of one channel, and a colour picture one of 3 or 4.
absl::Status DropChannelAxis(const ImageOp& op, Value& x) {
  const bool one_picture = x.rank() == 3 && !op.batch;
  if (one_picture && (x.shape()[2] == 3 || x.shape()[2] == 4)) {
    return Invalid("the frames are ", ToString(x.type), ", which looks like a colour picture; ",
                   "expected source ", x.shape()[2] == 3 ? "RGB or BGR" : "RGBA or BGRA",
                   ", or `batch` for frames of that width");
  }
  if ((one_picture || x.rank() == 4) && x.shape().back() == 1) {
    x.type.shape.pop_back();
    x.strides.pop_back();
  }
  return absl::OkStatus();
}

// Gives YUYV rows of bytes an axis for the two bytes of a pixel. A last axis of 2 is that axis
// already, since a frame cannot be one pixel wide.
absl::Status SplitYuyvRows(const ImageOp& op, Value& x) {
  if (x.rank() == 0 || x.shape().back() == 2) return absl::OkStatus();
  TM_RETURN_IF_ERROR(DropChannelAxis(op, x));
  if (x.shape().back() % 2 != 0) return absl::OkStatus();
  x.type.shape.back() /= 2;
  x.type.shape.push_back(2);
  x.strides.push_back(x.strides.back());
  x.strides[x.rank() - 2] *= 2;
  return absl::OkStatus();
}

std::string ShapeOfFrame(Format format) {
  if (IsYuv420(format)) return "[H * 3 / 2, W] with H and W even";
  if (format == Format::kYuyv) return "[H, W, 2] or [H, W * 2] with W even";
  if (format == Format::kGray) return "[H, W]";
  return absl::StrCat("[H, W, ", ImageOp::PackedBytes(format), "]");
}

// The result has no gaps in a row, nor in a frame with two chroma planes.
absl::StatusOr<Frames> BatchOfFrames(const ImageOp& op, Value x, Builder& builder) {
  const bool yuv420 = IsYuv420(op.source);
  if (yuv420 && x.rank() == 1 && !op.batch && op.frame_height != 0)
    return PackedYuvFrame(op, x, builder);
  const bool packed = ImageOp::IsPacked(op.source);
  const int rank = packed ? 4 : 3;
  const TensorType given = x.type;
  if (!packed) TM_RETURN_IF_ERROR(DropChannelAxis(op, x));
  if (op.source == Format::kYuyv) TM_RETURN_IF_ERROR(SplitYuyvRows(op, x));
  if (x.rank() == rank - 1 && !op.batch) {
    x.type.shape = Joined({1}, x.shape());
    x.strides = Joined({0}, x.strides);
  }
  const int64_t all_rows = x.rank() == rank ? x.shape()[1] : 0;
  const int64_t rows = yuv420 ? all_rows * 2 / 3 : all_rows;
  const bool has_whole_planes = all_rows % 3 == 0 || (all_rows % 3 == 2 && rows == op.frame_height);
  if (x.dtype() != DType::kUInt8 || x.rank() != rank ||
      (packed && x.shape()[3] != ImageOp::PackedBytes(op.source)) ||
      (yuv420 && !has_whole_planes) || (IsYuv(op.source) && x.shape()[2] % 2 != 0)) {
    return Invalid("the frames are ", ToString(given), ", expected ", op.batch ? "a batch of " : "",
                   "uint8", ShapeOfFrame(op.source), op.batch ? "" : ", or a batch of those",
                   yuv420 ? "; frame_height and frame_width give other sizes" : "");
  }
  const int inner = HasChromaPlanes(op.source) ? 1 : 2;
  if (!IsDense(Part(x.shape(), inner, rank), Part(x.strides, inner, rank))) {
    TM_ASSIGN_OR_RETURN(x, builder.Copy(x, x.dtype()));
  }
  const int64_t pitch = all_rows == 1 ? 0 : x.strides[1];
  return Frames{x, rows, x.shape()[2], pitch, pitch};
}

absl::Status SetFrames(const ImageOp& op, const Frames& frames, Format target, ImagePlan& plan) {
  const auto& [value, rows, columns, pitch, chroma_pitch] = frames;
  TM_RETURN_IF_ERROR(CheckSide("the frames' height", rows, kMaxImageSide).status());
  TM_RETURN_IF_ERROR(CheckSide("the frames' width", columns, kMaxImageSide).status());
  const auto or_else = [](int64_t size, int64_t usual) { return size != 0 ? size : usual; };
  TM_ASSIGN_OR_RETURN(plan.frame_height,
                      CheckSide("frame_height", or_else(op.frame_height, rows), rows));
  TM_ASSIGN_OR_RETURN(plan.frame_width,
                      CheckSide("frame_width", or_else(op.frame_width, columns), columns));
  plan.frames = value.shape()[0];
  plan.frame_stride = value.strides[0];

  const int bytes = std::max(ImageOp::PackedBytes(op.source), 1);
  plan.planes[plan.plane_count++] = {0, pitch, bytes, bytes >= 3 ? 3 : 1, 0, 0};
  if (!IsYuv(op.source) || target == Format::kGray) return absl::OkStatus();
  if (op.source == Format::kYuyv) {
    for (const int offset : {1, 3}) plan.planes[plan.plane_count++] = {offset, pitch, 4, 1, 0, 1};
  } else if (HasChromaPlanes(op.source)) {
    const int64_t half = chroma_pitch / 2;
    plan.planes[plan.plane_count++] = {rows * pitch, half, 1, 1, 1, 1};
    plan.planes[plan.plane_count++] = {rows * pitch + HalfUp(rows) * half, half, 1, 1, 1, 1};
  } else {
    plan.planes[plan.plane_count++] = {rows * pitch, chroma_pitch, 2, 2, 1, 1};
  }
  return absl::OkStatus();
}

// Red, green, blue and grey, from the source's samples.
std::array<Mix, 4> Mixes(const ImageOp& op) {
  const double red = op.matrix == ImageOp::Matrix::kBt709 ? 0.2126 : 0.299;
  const double blue = op.matrix == ImageOp::Matrix::kBt709 ? 0.0722 : 0.114;
  const double green = 1 - red - blue;
  if (op.source == Format::kRgb || op.source == Format::kRgba)
    return {{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {red, green, blue}}};
  if (op.source == Format::kBgr || op.source == Format::kBgra)
    return {{{0, 0, 1}, {0, 1, 0}, {1, 0, 0}, {blue, green, red}}};
  if (op.source == Format::kGray) return {{{1}, {1}, {1}, {1}}};
  const double luma = op.full_range ? 1 : 255.0 / 219;
  const double chroma = op.full_range ? 1 : 255.0 / 224;
  const bool v_first = op.source == Format::kNv21 || op.source == Format::kYv12;
  const auto mix = [&](double u, double v) {
    if (v_first) std::swap(u, v);
    return Mix{luma, u, v, (op.full_range ? 0 : -16 * luma) - 128 * (u + v)};
  };
  const double to_blue = 2 * (1 - blue) * chroma;
  const double to_red = 2 * (1 - red) * chroma;
  return {mix(0, to_red), mix(-to_blue * blue / green, -to_red * red / green), mix(to_blue, 0),
          mix(0, 0)};
}

absl::Status SetChannels(const ImageOp& op, Format target, ImagePlan& plan) {
  plan.channel_count = target == Format::kGray ? 1 : 3;
  const ReorderOp::Affine affine = op.affine.value_or(ReorderOp::Affine{});
  if (!affine.scale.empty() && !affine.divisor.empty()) {
    return Invalid("scale and divisor are both set, expected at most one of them");
  }
  const std::array<Mix, 4> mixes = Mixes(op);
  for (int c = 0; c < plan.channel_count; ++c) {
    const auto pick = [&](const char* name, const std::vector<double>& values,
                          double usual) -> absl::StatusOr<double> {
      if (values.size() <= 1) return values.empty() ? usual : values[0];
      if (std::ssize(values) == plan.channel_count) return values[c];
      return Invalid(name, " has ", values.size(), " values, expected 1 or one for each of ",
                     plan.channel_count, " channels");
    };
    TM_ASSIGN_OR_RETURN(const double factor, pick("scale", affine.scale, 1));
    TM_ASSIGN_OR_RETURN(const double divisor, pick("divisor", affine.divisor, 1));
    TM_ASSIGN_OR_RETURN(const double shift, pick("shift", affine.shift, 0));
    TM_ASSIGN_OR_RETURN(const double padding, pick("padding", op.padding, 0));
    if (!(padding >= 0 && padding <= 255)) {
      return Invalid("padding is ", padding, ", expected a level from 0 to 255");
    }
    const double scale = factor / divisor;
    if (!(std::abs(scale) * 255 + std::abs(shift) < 1e38)) {
      return Invalid("affine scales by ", scale, " and shifts by ", shift,
                     ", expected results that float32 holds");
    }
    const Mix& mix = mixes[target == Format::kGray ? 3 : target == Format::kBgr ? 2 - c : c];
    ImagePlan::Channel& channel = plan.channels[c];
    std::copy_n(mix.begin(), 3, channel.mix);
    channel.bias = static_cast<float>(mix[3]);
    channel.scale = static_cast<float>(scale);
    channel.shift = static_cast<float>(shift);
    channel.padding = static_cast<float>(padding / divisor * factor + shift);
  }
  return absl::OkStatus();
}

absl::StatusOr<Operand> SetCrops(const Value& given, ImagePlan& plan, Builder& builder) {
  const int rank = given.rank();
  if (given.dtype() == DType::kBool || rank < 1 || rank > 3 || given.shape().back() != 4 ||
      (rank == 3 && given.shape()[0] != plan.frames)) {
    return Invalid("the crops are ", ToString(given.type),
                   ", expected numbers of shape [4], [M, 4] or [", plan.frames, ", M, 4]");
  }
  plan.crops = rank == 1 ? 1 : given.shape()[rank - 2];
  plan.crop_frame_stride = rank == 3 ? plan.crops * 4 : 0;
  plan.crop_type = given.dtype();
  TM_ASSIGN_OR_RETURN(const Value crops, builder.Dense(given, given.dtype()));
  return crops.start;
}

absl::Status SetSize(const ImageOp& op, bool has_crops, ImagePlan& plan) {
  const bool sized = op.height != 0 || op.width != 0 || op.shorter_side != 0 || has_crops;
  TM_ASSIGN_OR_RETURN(plan.height,
                      CheckSide("height", sized ? op.height : plan.frame_height, kMaxImageSide));
  TM_ASSIGN_OR_RETURN(plan.width,
                      CheckSide("width", sized ? op.width : plan.frame_width, kMaxImageSide));
  if (op.shorter_side == 0) return absl::OkStatus();
  if (op.letterbox) {
    return Invalid("shorter_side and letterbox are both set, expected at most one of them");
  }
  TM_ASSIGN_OR_RETURN(plan.shorter_side, CheckSide("shorter_side", op.shorter_side, kMaxImageSide));
  const auto [shorter, longer] = std::minmax(plan.frame_height, plan.frame_width);
  const int64_t scaled = op.shorter_side * longer / shorter;
  if (has_crops || scaled <= kMaxScaledSide) return absl::OkStatus();
  return Invalid("shorter_side is ", op.shorter_side, ", which makes the longer side ", scaled,
                 ", expected at most ", kMaxScaledSide);
}

}  // namespace

absl::StatusOr<Values> Plan(const ImageOp& op, Inputs inputs, Builder& builder) {
  if (inputs.size() != 2) TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "frames; crops may follow"));
  const Format target = op.target.value_or(UsualTarget(op.source));
  if (IsYuv(target)) return Invalid("target is a YUV format, expected RGB, BGR or GRAY");
  if (ImageOp::PackedBytes(target) == 4) {
    return Invalid("target has an alpha channel, expected RGB, BGR or GRAY");
  }
  if (op.antialias && op.filter != Filter::kBilinear && op.filter != Filter::kBicubic) {
    return Invalid("antialias is set, expected it only with filter BILINEAR or BICUBIC");
  }
  if (op.full_range && !IsYuv(op.source)) {
    return Invalid("full_range is set, expected it only with I420 and NV12");
  }
  ImagePlan plan{
      .crops = 1,
      .filter = op.filter,
      .antialias = op.antialias,
      .letterbox = op.letterbox,
      .channels_last = op.channels_last,
      .output_type = op.dtype.value_or(op.affine ? DType::kFloat32 : DType::kUInt8),
  };
  if (plan.output_type == DType::kBool) return Invalid("dtype is bool, expected a number type");
  TM_ASSIGN_OR_RETURN(const Frames frames, BatchOfFrames(op, inputs[0], builder));
  TM_RETURN_IF_ERROR(SetFrames(op, frames, target, plan));
  TM_RETURN_IF_ERROR(SetChannels(op, target, plan));
  Operand crops;
  if (inputs.size() == 2) {
    TM_ASSIGN_OR_RETURN(crops, SetCrops(inputs[1], plan, builder));
  }
  TM_RETURN_IF_ERROR(SetSize(op, inputs.size() == 2, plan));

  TM_RETURN_IF_ERROR(CheckType({DType::kUInt8, {plan.frames, plan.crops}}));
  Dims shape{plan.frames * plan.crops, plan.height, plan.width};
  shape.insert(op.channels_last ? shape.end() : shape.begin() + 1, plan.channel_count);
  TM_ASSIGN_OR_RETURN(const Value images, builder.NewTensor({plan.output_type, shape}));
  Values results{images};
  if (op.window) {
    TM_ASSIGN_OR_RETURN(results.emplace_back(),
                        builder.NewTensor({DType::kFloat32, {shape[0], 4}}));
  }
  if (!images.empty()) {
    const Operand windows = op.window ? results[1].start : Operand();
    builder.Emit(KernelKind::kImage, {frames.value.start, crops}, {images.start, windows}).image =
        plan;
  }
  return results;
}

Cost CostOf(const ImagePlan& plan, const Kernel& kernel) {
  const auto images = static_cast<double>(plan.frames * plan.crops);
  if (kernel.out[0].buffer < 0) return {images * Cost::kRandomAccessBytes};
  int rows_read = plan.filter == Filter::kArea ? plan.frame_height : 2 * plan.height;
  if (plan.convolves()) rows_read = plan.frame_height * plan.planes[0].column_stride;
  const double read = images * plan.frame_width * rows_read;
  const double written = images * plan.width * plan.height * sizeof(float) * plan.channel_count;
  // In a convolution, each sample is multiplied several times.
  const double weight = plan.convolves() ? 2 : 1;
  if (kernel.in[1].buffer < 0) return {written + read, weight};
  // Crops are data, so one may read nothing or the whole frame.
  return {.bytes = written,
          .weight = weight,
          .from_data = weight * read,
          .too_long_for_gpu = weight * (written + read) > Cost::kLongestOnGpu};
}

std::optional<Probe> ProbeOf(Tag<ImagePlan>, int64_t bytes) {
  const int64_t frames = (Probe::Matrix(bytes).type.shape[0] + 15) / 16;
  return Probe{
      .inputs = {{.type = {DType::kUInt8, {frames, 24, Probe::kRowLength}}}},
      .op = ImageOp{.source = Format::kNv12,
                    .height = 8,
                    .width = Probe::kRowLength / 2,
                    .dtype = DType::kFloat32},
      .tolerance = 0.004,
  };
}

}  // namespace tensormill::plan
