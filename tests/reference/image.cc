#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Format = ImageOp::Format;
using Color = std::array<Real, 3>;
// Pixels of the frame with their weights. None means padding.
using Weights = std::vector<std::pair<int64_t, Real>>;

constexpr Real kToleranceLevels = 0.002;

struct Span {
  int64_t start;
  int64_t length;
  int64_t size;  // once resized
  int64_t frame_size;
  int64_t margin;  // where it starts in the image
};

Real Response(Filter filter, Real distance) {
  const Real t = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max<Real>(1 - t, 0);
  constexpr Real kA = -0.5;
  if (t <= 1) return (kA + 2) * t * t * t - (kA + 3) * t * t + 1;
  return t < 2 ? kA * (t * t * t - 5 * t * t + 8 * t - 4) : 0;
}

Weights WeightsOf(const ImageOp& op, const Span& span, int64_t pixel) {
  const Filter filter = op.filter;
  const int64_t i = pixel - span.margin;
  if (i < 0 || i >= span.size) return {};
  const int64_t centre = span.start + (2 * i + 1) * span.length / (2 * span.size);
  const int64_t low = std::max<int64_t>(span.start, 0);
  const int64_t high = std::min(span.start + span.length, span.frame_size) - 1;
  if (centre < low || centre > high) return {};
  if (filter == Filter::kNearest) return {{centre, 1}};
  const auto place = [&](Real at) { return span.start + at * span.length / span.size; };
  if (filter == Filter::kBilinear && !op.antialias) {
    const Real at = place(i + 0.5L) - 0.5L;
    const auto left = static_cast<int64_t>(std::floor(at));
    return {{std::clamp(left, low, high), left + 1 - at},
            {std::clamp(left + 1, low, high), at - left}};
  }
  Weights weights;
  Real total = 0;
  const Real width = op.antialias ? std::max<Real>(Real(span.length) / span.size, 1) : 1;
  const int64_t reach = 2 * (span.length / span.size) + 3;
  for (int64_t x = std::max(low, centre - reach); x <= std::min(high, centre + reach); ++x) {
    const Real overlap = std::min<Real>(x + 1, place(i + 1)) - std::max<Real>(x, place(i));
    const Real weight = filter == Filter::kArea
                            ? std::max<Real>(overlap, 0)
                            : Response(filter, (x + 0.5L - place(i + 0.5L)) / width);
    if (weight != 0) weights.emplace_back(x, weight);
    total += weight;
  }
  for (auto& weight : weights) weight.second /= total;
  return weights;
}

class Frames {
 public:
  Frames(const ImageOp& op, const Tensor& given) : op_(op), bytes_(given.Dense()) {
    Dims shape = given.shape();
    if (op.source == Format::kYuyv && shape.back() != 2) {
      shape.back() /= 2;
      shape.push_back(2);
    }
    if (shape.size() == (op.source == Format::kGray || is_420() ? 2 : 3)) shape = Join({1}, shape);
    count = shape[0];
    rows = is_420() ? shape[1] * 2 / 3 : shape[1];
    pitch = shape[2];
    frame_bytes_ = Product(Part(shape, 1, std::ssize(shape)));
  }

  bool is_420() const {
    return op_.source == Format::kI420 || op_.source == Format::kYv12 ||
           op_.source == Format::kNv12 || op_.source == Format::kNv21;
  }
  bool is_yuv() const { return is_420() || op_.source == Format::kYuyv; }

  // Red, green and blue, or Y, U and V.
  Color At(int64_t frame, int64_t x, int64_t y) const {
    const auto byte = [&](int64_t i) { return bytes_.Get(frame * frame_bytes_ + i); };
    const int64_t pixel = y * pitch + x;
    const int64_t block = y / 2 * (pitch / 2) + x / 2;
    const int64_t area = rows * pitch;
    const int64_t third_plane = area + (rows + 1) / 2 * (pitch / 2);
    switch (op_.source) {
      case Format::kRgb:
        return {byte(3 * pixel), byte(3 * pixel + 1), byte(3 * pixel + 2)};
      case Format::kBgr:
        return {byte(3 * pixel + 2), byte(3 * pixel + 1), byte(3 * pixel)};
      case Format::kRgba:
        return {byte(4 * pixel), byte(4 * pixel + 1), byte(4 * pixel + 2)};
      case Format::kBgra:
        return {byte(4 * pixel + 2), byte(4 * pixel + 1), byte(4 * pixel)};
      case Format::kGray:
        return {byte(pixel), byte(pixel), byte(pixel)};
      case Format::kI420:
        return {byte(pixel), byte(area + block), byte(third_plane + block)};
      case Format::kYv12:
        return {byte(pixel), byte(third_plane + block), byte(area + block)};
      case Format::kNv12:
        return {byte(pixel), byte(area + 2 * block), byte(area + 2 * block + 1)};
      case Format::kNv21:
        return {byte(pixel), byte(area + 2 * block + 1), byte(area + 2 * block)};
      default:
        return {byte(2 * pixel), byte(pixel / 2 * 4 + 1), byte(pixel / 2 * 4 + 3)};
    }
  }

  // Only a cubic can leave the range of its samples.
  Color Blend(int64_t frame, const Weights& across, const Weights& down, bool down_first) const {
    Color total{};
    for (const auto& [i, line_weight] : down_first ? across : down) {
      Color line{};
      for (const auto& [j, weight] : down_first ? down : across) {
        const Color color = down_first ? At(frame, i, j) : At(frame, j, i);
        for (int c = 0; c < 3; ++c) line[c] += color[c] * weight;
      }
      for (int c = 0; c < 3; ++c) total[c] += std::clamp<Real>(line[c], 0, 255) * line_weight;
    }
    for (Real& level : total) level = std::clamp<Real>(level, 0, 255);
    return total;
  }

  Color Convert(Color color, Format target) const {
    const Real kr = op_.matrix == ImageOp::Matrix::kBt601 ? 0.299L : 0.2126L;
    const Real kb = op_.matrix == ImageOp::Matrix::kBt601 ? 0.114L : 0.0722L;
    if (is_yuv()) {
      const Real luma = op_.full_range ? color[0] : (color[0] - 16) * 255 / 219;
      const Real swing = op_.full_range ? 2 : 255.0L / 112;
      const Real red = luma + (color[2] - 128) * swing * (1 - kr);
      const Real blue = luma + (color[1] - 128) * swing * (1 - kb);
      color = {red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue};
    }
    if (target == Format::kGray)
      color[0] = kr * color[0] + (1 - kr - kb) * color[1] + kb * color[2];
    if (target == Format::kBgr) std::swap(color[0], color[2]);
    for (Real& level : color) level = std::clamp<Real>(level, 0, 255);
    return color;
  }

  int64_t count;
  int64_t rows;
  int64_t pitch;

 private:
  const ImageOp& op_;
  Tensor bytes_;
  int64_t frame_bytes_;
};

// Nothing is left of a crop that is not valid.
void Fit(const std::array<Real, 4>& corners, const ImageOp& op, Span& across, Span& down) {
  const bool in_range = std::ranges::all_of(corners, [](Real c) { return std::abs(c) <= 0x1p30; });
  if (!in_range || corners[2] <= corners[0] || corners[3] <= corners[1]) {
    across.size = down.size = 0;
    return;
  }
  across.start = static_cast<int64_t>(corners[0]);
  down.start = static_cast<int64_t>(corners[1]);
  across.length = static_cast<int64_t>(corners[2] - corners[0]);
  down.length = static_cast<int64_t>(corners[3] - corners[1]);
  const double ratio = std::min(static_cast<double>(across.size) / across.length,
                                static_cast<double>(down.size) / down.length);
  const int64_t shorter = std::min(across.length, down.length);
  for (Span* span : {&across, &down}) {
    const int64_t room = span->size;
    if (op.letterbox) span->size = std::max<int64_t>(std::llrint(span->length * ratio), 1);
    if (op.shorter_side != 0) span->size = op.shorter_side * span->length / shorter;
    span->margin =
        span->size > room ? -std::llrint((span->size - room) / 2.0L) : (room - span->size) / 2;
  }
  if (std::max(across.size, down.size) > 1 << 20) across.size = down.size = 0;
}

void AllowLevel(const ImageOp& op, int channel, const Real* level, int64_t i, Expected& expected) {
  const auto pick = [channel](const std::vector<double>& values, Real usual) -> Real {
    return values.empty() ? usual : values[channel % values.size()];
  };
  const ReorderOp::Affine affine = op.affine.value_or(ReorderOp::Affine{});
  const Real scale = pick(affine.scale, 1) / pick(affine.divisor, 1);
  const Real shift = pick(affine.shift, 0);
  const Real value = (level != nullptr ? *level : pick(op.padding, 0)) * scale + shift;
  const Real error = kToleranceLevels * std::abs(scale) + std::abs(shift) * 0x1p-22;
  if (IsFloat(expected.value().dtype())) return expected.Allow(i, value, error);
  const Real low = std::rint(value - error);
  const Real high = std::rint(value + error);
  expected.Allow(i, (low + high) / 2, (high - low) / 2);
}

Format TargetOf(const ImageOp& op) {
  if (op.target) return *op.target;
  if (op.source == Format::kBgr || op.source == Format::kBgra) return Format::kBgr;
  return op.source == Format::kGray ? Format::kGray : Format::kRgb;
}

// The images and their windows.
std::vector<Expected> MakeImages(const ImageOp& op, const std::vector<Tensor>& inputs) {
  const Frames frames(op, inputs[0]);
  const Format target = TargetOf(op);
  const int64_t frame_height = op.frame_height != 0 ? op.frame_height : frames.rows;
  const int64_t frame_width = op.frame_width != 0 ? op.frame_width : frames.pitch;
  const int64_t height = op.height != 0 ? op.height : frame_height;
  const int64_t width = op.width != 0 ? op.width : frame_width;
  const Tensor whole(DType::kInt64, {4}, {0, 0, Real(frame_width), Real(frame_height)});
  const Tensor& given = inputs.size() > 1 ? inputs[1] : whole;
  const int64_t each = given.rank() == 1 ? 1 : given.shape()[given.rank() - 2];
  const Tensor crops = given.Broadcast({frames.count, each, 4});

  const int64_t images = frames.count * each;
  const int channels = target == Format::kGray ? 1 : 3;
  const Dims shape = op.channels_last ? Dims{images, height, width, channels}
                                      : Dims{images, channels, height, width};
  Expected expected = Expected::StartingFrom(
      Tensor(op.dtype.value_or(op.affine ? DType::kFloat32 : DType::kUInt8), shape));
  Tensor windows(DType::kFloat32, {images, 4});
  for (int64_t n = 0; n < images; ++n) {
    std::array<Real, 4> corners{};
    for (int i = 0; i < 4; ++i) corners[i] = std::rint(crops.Get(4 * n + i));
    Span across{.size = width, .frame_size = frame_width};
    Span down{.size = height, .frame_size = frame_height};
    Fit(corners, op, across, down);
    const bool down_first =
        down.length - down.size > std::max<int64_t>(2 * (across.length - across.size), 0);
    bool seen = false;
    for (int64_t y = 0; y < height; ++y) {
      const Weights rows = WeightsOf(op, down, y);
      for (int64_t x = 0; x < width; ++x) {
        const Weights columns = WeightsOf(op, across, x);
        seen = seen || (!rows.empty() && !columns.empty());
        const Color color =
            frames.Convert(frames.Blend(n / each, columns, rows, down_first), target);
        for (int c = 0; c < channels; ++c) {
          const int64_t i = Position(shape, op.channels_last ? Dims{n, y, x, c} : Dims{n, c, y, x});
          AllowLevel(op, c, rows.empty() || columns.empty() ? nullptr : &color[c], i, expected);
        }
      }
    }
    const int64_t window[] = {across.margin, down.margin, across.margin + across.size,
                              down.margin + down.size};
    for (int i = 0; seen && i < 4; ++i) windows.Set(4 * n + i, window[i]);
  }
  return {expected, Expected::Exactly(windows)};
}

}  // namespace

Expected Image(const ImageOp& op, const std::vector<Tensor>& inputs) {
  return MakeImages(op, inputs).front();
}

Results Apply(const ImageOp& op, const std::vector<Tensor>& inputs) {
  if (op.window) return MakeImages(op, inputs);
  return std::vector{Image(op, inputs)};
}

}  // namespace tensormill::reference
